package policy

import (
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/access"
)

func (d *decoder) server(top *mapping) {
	p := d.p
	p.Listen = read(top.get("listen"), "127.0.0.1:8080", ParseListen)
	p.TLS = top.get("tls").certificate()
	p.Upstream = read(top.get("upstream"), nil, ParseUpstream)
	p.UpstreamHost = choice(top.get("upstream_host"), HostOfCaller, HostOfCaller, HostOfUpstream)
	p.UpstreamCA = top.get("upstream_ca").file()
	p.Admin = d.admin(top.get("admin"))
	p.Namespace = read(top.get("namespace"), "weir", parseName)

	dir := top.get("data_dir")
	var err error
	if p.DataDir, err = d.abs(dir.text("weir-data")); err != nil {
		dir.failf("%v", err)
	}
}

func (d *decoder) admin(v *value) *Admin {
	m := v.mapping()
	m.secret = true
	listen := m.get("listen")
	a := &Admin{Listen: read(listen, "127.0.0.1:9090", ParseListen), Token: m.get("token").text("")}
	a.TLS, a.Plaintext = m.get("tls").certificate(), m.get("plaintext").boolean(false)
	m.close()
	if !v.set() {
		return nil
	}
	host, port, _ := net.SplitHostPort(a.Listen)
	if a.Token == "" && !access.Loopback(host) {
		v.failf("token is required when it listens beyond loopback (such as token: ${WEIR_ADMIN_TOKEN})")
	}
	if a.Listen == d.p.Listen && port != "0" {
		listen.failf("is also the gateway's address; give it another port")
	}
	return a
}

func (v *value) certificate() *TLS {
	m := v.mapping()
	defer m.close()
	t := &TLS{Cert: m.need("cert", "the path of a PEM certificate").file(), Key: m.need("key", "the path of its PEM key").file()}
	if !v.set() {
		return nil
	}
	return t
}

func (d *decoder) timeouts(top *mapping) {
	m := top.get("timeouts").mapping()
	defer m.close()
	d.p.Timeouts = Timeouts{
		Header:   m.get("header").duration(10*time.Second, time.Millisecond),
		Body:     m.get("body").duration(30*time.Second, time.Millisecond),
		Write:    m.get("write").duration(30*time.Second, time.Millisecond),
		Idle:     m.get("idle").duration(2*time.Minute, time.Millisecond),
		Connect:  m.get("connect").duration(5*time.Second, time.Millisecond),
		Upstream: m.get("upstream").duration(5*time.Minute, time.Millisecond),
		Drain:    m.get("drain").duration(30*time.Second, time.Millisecond),
	}
}

func (d *decoder) sizes(top *mapping) {
	m := top.get("sizes").mapping()
	defer m.close()
	d.p.Sizes = Sizes{
		Routes:          m.get("routes").integer(10_000, 1, 10_000_000),
		Connections:     m.get("connections").integer(50_000, 1, 10_000_000),
		Headers:         read(m.get("headers"), 64<<10, parseSize),
		AttributeBody:   read(m.get("attribute_body"), 1<<20, parseSize),
		KeyedBody:       read(m.get("keyed_body"), 32<<20, parseSize),
		StoredReply:     read(m.get("stored_reply"), 32<<20, parseSize),
		StoredPerTenant: read(m.get("stored_per_tenant"), 1<<30, parseSize),
		IdempotencyKey:  read(m.get("idempotency_key"), 255, parseSize),
		JSONDepth:       m.get("json_depth").integer(200, 1, 10_000),
	}
	s, bodies := &d.p.Sizes, m.get("attribute_bodies")
	if s.AttributeBodies = read(bodies, 128*s.AttributeBody, parseSize); s.AttributeBodies < s.AttributeBody {
		bodies.failf("must be at least attribute_body")
	}
}

// ParseListen checks an address to listen on. Its error does not quote it.
func ParseListen(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if err != nil || !isPort(port) {
		return "", errors.New("must be host:port, such as 127.0.0.1:8080, or :8080 for every interface")
	}
	return text, nil
}

// ParseUpstream reads the URL of an upstream, which is only a scheme and a
// host. Its error does not quote it.
func ParseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || !slices.Contains([]string{"http", "https", "h2c"}, u.Scheme) || u.Hostname() == "" || u.Port() != "" && !isPort(u.Port()):
		return nil, errors.New("must be an http://, https:// or h2c:// URL, such as http://127.0.0.1:3000")
	case u.User != nil:
		return nil, errors.New("cannot hold a user or a password, since requests are forwarded as they were sent")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("cannot have a path or a query, since requests are forwarded as they were sent")
	}
	return &url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host)}, nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}
