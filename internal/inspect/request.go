package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Request is one that is described, and never sent.
type Request struct {
	Method string
	// URL may leave out its scheme, or its scheme and host.
	URL string
	// Headers are each "Name: value".
	Headers []string
	Body    string
	// Peer is the address that it comes from, and 127.0.0.1 if empty.
	Peer string
	// Given holds the attributes that a credential or the application would supply.
	Given map[string]string
}

// arriving builds the request as a server would hand it over.
func (q Request) arriving() (*http.Request, error) {
	target := q.URL
	if strings.HasPrefix(target, "/") {
		target = "http://localhost" + target
	} else if first, _, _ := strings.Cut(target, "/"); !strings.HasSuffix(first, ":") {
		target = "http://" + target
	}
	r, err := http.NewRequest(strings.ToUpper(q.Method), target, strings.NewReader(q.Body))
	if err != nil || r.Host == "" {
		// The parser's own error would quote the URL, with any password in it.
		return nil, errors.New("give a method and then a URL, such as GET https://api.example.com/things or POST /login")
	}
	r.URL.Path = cmp.Or(r.URL.Path, "/")
	r.URL.Scheme, r.URL.Host, r.URL.User, r.URL.Fragment = "", "", nil, ""
	r.RequestURI = r.URL.RequestURI()

	peer, err := netip.ParseAddr(cmp.Or(q.Peer, "127.0.0.1"))
	if err != nil {
		return nil, fmt.Errorf("the peer %q is not an IP address", q.Peer)
	}
	r.RemoteAddr = netip.AddrPortFrom(peer, 1).String()

	for i, line := range q.Headers {
		name, value, ok := strings.Cut(line, ":")
		if value = strings.TrimSpace(value); !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf(`header %d must be written "Name: value"`, i+1)
		}
		if strings.EqualFold(name, "Host") {
			r.Host = value
		} else {
			r.Header.Add(name, value)
		}
	}
	return r, nil
}
