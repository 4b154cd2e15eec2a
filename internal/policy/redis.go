package policy

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Redis is a counters URL, taken apart.
type Redis struct {
	// Addrs are the server, some nodes of the cluster, or the sentinels.
	Addrs              []string
	TLS, Cluster       bool
	Username, Password string
	DB                 int
	// Master is the name that the sentinels know, and is empty without them.
	Master                             string
	SentinelUsername, SentinelPassword string
}

// The standard parser takes one host, so the list is cut out first.
var redisURL = regexp.MustCompile(`^(?i:(rediss?)(?:\+(cluster|sentinel))?)://([^/?#]*@)?([^/?#]*)(.*)$`)

// ParseRedis reads a counters URL. Its errors never quote it, for it may hold a password.
func ParseRedis(text string) (*Redis, error) {
	m := redisURL.FindStringSubmatch(text)
	if m == nil {
		return nil, errors.New("must be memory, or a redis://, redis+cluster:// or redis+sentinel:// URL (rediss for TLS)")
	}
	topology := strings.ToLower(m[2])
	u, err := url.Parse("//" + m[3] + "host" + m[5])
	if err != nil || u.Fragment != "" || strings.Contains(m[5], "@") {
		return nil, errors.New("the URL is malformed: percent-encode any of / ? # % @ and spaces in its passwords")
	}
	r := &Redis{TLS: strings.EqualFold(m[1], "rediss"), Cluster: topology == "cluster", Username: u.User.Username()}
	r.Password, _ = u.User.Password()

	port, path := "6379", strings.Trim(u.Path, "/")
	query, err := url.ParseQuery(u.RawQuery)
	if topology == "sentinel" {
		port = "26379"
		if r.Master, path, _ = strings.Cut(path, "/"); r.Master == "" {
			return nil, errors.New("name the master after the sentinels, as in redis+sentinel://10.0.0.1,10.0.0.2/mymaster")
		}
		r.SentinelUsername, r.SentinelPassword = query.Get("sentinel_username"), query.Get("sentinel_password")
		query.Del("sentinel_username")
		query.Del("sentinel_password")
	}
	if err != nil || len(query) > 0 {
		return nil, errors.New("the URL takes no parameters but sentinel_username and sentinel_password, with redis+sentinel://; list several hosts with commas")
	}
	if path != "" {
		if r.DB, err = strconv.Atoi(path); err != nil || r.DB < 0 || r.Cluster && r.DB != 0 {
			return nil, errors.New("the URL must end in a database number, such as /0, or in none; a cluster has only /0")
		}
	}
	for host := range strings.SplitSeq(m[4], ",") {
		addr, ok := withPort(host, port)
		if !ok {
			return nil, errors.New("write each host of the URL as name, name:port or [IPv6]:port")
		}
		r.Addrs = append(r.Addrs, addr)
	}
	if topology == "" && len(r.Addrs) > 1 {
		return nil, errors.New("several hosts need redis+cluster:// or redis+sentinel://")
	}
	return r, nil
}

var redisHost = regexp.MustCompile(`^([\w.-]+|\[[[:xdigit:]:.]+\])(?::(\d+))?$`)

func withPort(host, port string) (addr string, ok bool) {
	m := redisHost.FindStringSubmatch(host)
	if m == nil {
		return "", false
	}
	port = cmp.Or(m[2], port)
	n, err := strconv.ParseUint(port, 10, 16)
	return m[1] + ":" + port, err == nil && n > 0
}
