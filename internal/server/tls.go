package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/policy"
)

// A certificate is what a listener presents, and a reload may replace. The zero certificate is none.
type certificate struct{ current atomic.Pointer[tls.Config] }

// loadCertificates keeps the old certificate of each listener whose new one is unfit.
func (s *Server) loadCertificates(p *policy.Policy) error {
	err := s.certificate.load("", p.TLS, "")
	if p.Admin != nil {
		err = errors.Join(err, s.adminCertificate.load("admin.", p.Admin.TLS, ""))
	}
	if p.Decide != nil {
		err = errors.Join(err, s.decider.certificate.load("decide.", p.Decide.TLS, p.Decide.ClientCA))
	}
	return err
}

// certificateFiles lists what loadCertificates reads. Some names may be empty.
func certificateFiles(p *policy.Policy) (paths []string) {
	add := func(t *policy.TLS) {
		if t != nil {
			paths = append(paths, t.Cert, t.Key)
		}
	}
	add(p.TLS)
	if p.Admin != nil {
		add(p.Admin.TLS)
	}
	if p.Decide != nil {
		add(p.Decide.TLS)
		paths = append(paths, p.Decide.ClientCA)
	}
	return paths
}

func (c *certificate) load(section string, files *policy.TLS, clientCA string) error {
	if files == nil {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return fmt.Errorf("%stls: cannot use cert %s with key %s: %w", section, files.Cert, files.Key, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	if clientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		if config.ClientCAs, err = access.Roots(section+"client_ca", clientCA); err != nil {
			return err
		}
	}
	c.current.Store(config)
	return nil
}

// config is for one listener, and follows later loads. It is nil if there is no certificate.
func (c *certificate) config() *tls.Config {
	if c.current.Load() == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.current.Load(), nil }}
}
