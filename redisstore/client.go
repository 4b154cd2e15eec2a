package redisstore

import (
	"crypto/tls"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/policy"
)

// newClient makes a client that never repeats a command, and gives up on a connection after patience.
func newClient(at *policy.Redis, c policy.Counters, patience time.Duration) (redis.UniversalClient, error) {
	o := &redis.UniversalOptions{
		Addrs: at.Addrs, DB: at.DB, Username: at.Username, Password: at.Password, AuthEmptyPassword: true,
		MasterName: at.Master, SentinelUsername: at.SentinelUsername, SentinelPassword: at.SentinelPassword,
		Protocol: 2, DisableIdentity: true, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		MaxRetries: -1, MinRetryBackoff: -1, MaxRetryBackoff: -1, DialerRetries: 1,
		DialTimeout: patience, ReadTimeout: patience, WriteTimeout: patience, PoolTimeout: patience, ContextTimeoutEnabled: true,
		// Connections take turns, so the heartbeat finds one that leads to a former master.
		PoolFIFO: true, PoolSize: 8, PipelinePoolSize: -1,
	}
	if at.TLS {
		var err error
		if o.TLSConfig, err = newTLS(c); err != nil {
			return nil, err
		}
	}
	switch {
	case at.Cluster:
		cluster := o.Cluster()
		cluster.DisableRoutingPolicies = true // they ask the server for its list of commands
		return redis.NewClusterClient(cluster), nil
	case at.Master != "":
		return redis.NewFailoverClient(o.Failover()), nil
	default:
		return redis.NewClient(o.Simple()), nil
	}
}

func newTLS(c policy.Counters) (*tls.Config, error) {
	config := new(tls.Config)
	if c.CA != "" {
		var err error
		if config.RootCAs, err = access.Roots("ca", c.CA); err != nil {
			return nil, err
		}
	}
	if c.TLS != nil {
		pair, err := tls.LoadX509KeyPair(c.TLS.Cert, c.TLS.Key)
		if err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
