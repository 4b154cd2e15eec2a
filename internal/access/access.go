// Package access holds the checks that keep strangers off the admin and decision
// listeners. Loopback alone does not: any page in a browser on the machine can send requests there.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// FromAnotherPage counts another port on the same host as another page, and holds for reads as well as writes.
func FromAnotherPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return true
	}
	for _, origin := range r.Header["Origin"] {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host) {
			return true
		}
	}
	return false
}

// Local checks the Host as well as the peer: a page can point its own name at
// 127.0.0.1, and is then of the same origin in the browser's eyes.
func Local(r *http.Request) bool {
	return Peer(r.RemoteAddr).IsLoopback() && Loopback((&url.URL{Host: r.Host}).Hostname())
}

// Loopback reports whether a name or an address, with no port, can only be this machine.
func Loopback(name string) bool {
	addr, _ := netip.ParseAddr(name)
	return addr.IsLoopback() || strings.EqualFold(name, "localhost")
}

// SameToken takes a time that tells nothing of token, not even its length.
func SameToken(sent, token string) bool {
	a, b := sha256.Sum256([]byte(sent)), sha256.Sum256([]byte(token))
	return sent != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
