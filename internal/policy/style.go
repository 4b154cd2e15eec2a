package policy

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/reply"
)

func (d *decoder) style(top *mapping) {
	s := &d.p.Style
	s.Dialect = choice(top.get("dialect"), reply.Standard, reply.Standard, reply.Buzz, reply.Plain)
	headers := top.get("headers")
	s.IETF, s.XRateLimit = !headers.set(), !headers.set()
	for _, item := range headers.list() {
		if choice(item, "", "ietf", "x-ratelimit") == "ietf" {
			s.IETF = true
		} else {
			s.XRateLimit = true
		}
	}
	s.CORS = top.get("cors").cors()
}

func (v *value) cors() *reply.CORS {
	m := v.mapping()
	defer m.close()
	c := &reply.CORS{}
	for _, item := range m.need("origins", `such as [https://app.example.com], or ["*"] for any`).list() {
		c.Origins = append(c.Origins, read(item, "", parseOrigin))
	}
	credentials := m.get("credentials")
	c.Credentials = credentials.boolean(false)
	c.MaxAge = m.get("max_age").duration(10*time.Minute, 0)
	if c.Credentials && slices.Contains(c.Origins, "*") {
		credentials.failf(`cannot go with the origin "*", which would let any site call as your users; list the origins`)
	}
	if !v.set() {
		return nil
	}
	return c
}

// parseOrigin spells an origin as a browser sends it.
func parseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	text = strings.TrimSuffix(strings.ToLower(text), "/")
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || text != u.Scheme+"://"+u.Host || strings.Contains(text, "*") {
		return "", errors.New(`must be scheme://host[:port], such as https://app.example.com, or "*" alone`)
	}
	return strings.TrimSuffix(text, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]), nil
}
