package identity

import (
	"encoding/binary"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policy"
)

// UnknownPeer is the ip of a request whose RemoteAddr is no address.
const UnknownPeer = "unknown"

var (
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// nat64 holds all of IPv4, which must not share one /64.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// ClientIP returns the request's ip attribute, and whether its peer is a trusted
// proxy. From one that is, it walks the forwarding header from the right, to the
// first address that is not. It stops short of an entry that is no address, so
// such a request counts under the proxy that passed it on.
func ClientIP(p *policy.Policy, r *http.Request) (ip string, trusted bool) {
	if len(p.TrustedProxies) == 0 {
		// The server wrote RemoteAddr, so an IPv4 address in it needs only its port cut off.
		peer, i := r.RemoteAddr, 0
		for i < len(peer) && peer[i]-'.' <= '9'-'.' {
			i++
		}
		if i >= len("1.1.1.1") && i < len(peer) && peer[i] == ':' {
			return peer[:i], false
		}
	}
	addr, text := parseAddress(r.RemoteAddr)
	if !addr.IsValid() {
		if r.RemoteAddr != "@" {
			return UnknownPeer, false
		}
		// The peer of a Unix socket is on this machine.
		addr = loopback
	}
	if trusted = trusts(p, addr, 0); trusted {
		addr, text = forwardedFor(p, r.Header[p.ClientIPHeader], addr, text)
	}
	if text == "" {
		text = format(addr)
	}
	return text, trusted
}

// trusts reports whether addr is in a trusted network with a prefix of at least so many bits.
func trusts(p *policy.Policy, addr netip.Addr, bits int) bool {
	for i := range p.TrustedProxies {
		if network := &p.TrustedProxies[i]; network.Contains(addr) && network.Bits() >= bits {
			return true
		}
	}
	return false
}

func forwardedFor(p *policy.Policy, lines []string, addr netip.Addr, text string) (netip.Addr, string) {
	standard := p.ClientIPHeader == "Forwarded"
	for _, line := range slices.Backward(lines) {
		for line != "" {
			var item string
			if line, item = cutLast(line, ','); item == "" {
				continue
			}
			if standard {
				item = forParameter(item)
			}
			next, nextText := parseAddress(item)
			if !next.IsValid() {
				return addr, text
			}
			// A /0 can only mean "whatever connects". Applied here, it would lead to what the caller wrote.
			if addr, text = next, nextText; !trusts(p, addr, 1) {
				return addr, text
			}
		}
	}
	return addr, text
}

// cutLast splits off a list's last item. Reading from the right, it cannot be
// misled by a quote that a caller left open further to the left.
func cutLast(list string, separator byte) (rest, item string) {
	quoted := false
	for i := len(list) - 1; i >= 0; i-- {
		switch {
		case list[i] == '"' && (!quoted || i == 0 || list[i-1] != '\\'):
			quoted = !quoted
		case list[i] == separator && !quoted:
			return list[:i], strings.TrimSpace(list[i+1:])
		}
	}
	return "", strings.TrimSpace(list)
}

// forParameter returns the "for" of an element of RFC 7239, or "" unless it has just one.
func forParameter(element string) (node string) {
	for element != "" {
		var pair string
		element, pair = cutLast(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			if node != "" {
				return ""
			}
			node = strings.Trim(value, `"`)
		}
	}
	return node
}

// parseAddress reads an address with or without a port. text is its canonical form if s holds that already.
func parseAddress(s string) (addr netip.Addr, text string) {
	if addr, end := parseIPv4(s); end > 0 {
		return addr, s[:end]
	}
	if inner, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(inner, "]")
	}
	addr, _ = netip.ParseAddr(s)
	if addr = addr.WithZone("").Unmap(); nat64.Contains(addr) {
		b := addr.As16()
		addr = netip.AddrFrom4([4]byte(b[12:]))
	}
	return addr, ""
}

// parseIPv4 reads a canonical IPv4 address that ends s or stands before a colon,
// and returns its length or 0. Unlike netip, it shows that the text can be the key as it is.
func parseIPv4(s string) (netip.Addr, int) {
	var all uint
	i := 0
	for part := range 4 {
		if i >= len(s) || s[i]-'0' > 9 {
			return netip.Addr{}, 0
		}
		n := uint(s[i] - '0')
		for i++; n != 0 && n < 100 && i < len(s) && s[i]-'0' <= 9; i++ {
			n = n*10 + uint(s[i]-'0')
		}
		if n > 255 {
			return netip.Addr{}, 0
		}
		if all = all<<8 | n; part < 3 {
			if i >= len(s) || s[i] != '.' {
				return netip.Addr{}, 0
			}
			i++
		}
	}
	if i < len(s) && s[i] != ':' {
		return netip.Addr{}, 0
	}
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], uint32(all))
	return netip.AddrFrom4(b), i
}

// format writes an IPv4 address as it is, and an IPv6 one as its /64, which one host can have to itself.
func format(addr netip.Addr) string {
	if addr.Is4() {
		return addr.String()
	}
	var room [32]byte
	return string(netip.PrefixFrom(addr, 64).Masked().AppendTo(room[:0]))
}

// canonicalIP leaves alone what is neither an address nor a /64.
func canonicalIP(value string) string {
	switch addr, text := parseAddress(strings.TrimSuffix(value, "/64")); {
	case text != "":
		return text
	case addr.IsValid():
		return format(addr)
	}
	return value
}
