package policy

import (
	"errors"
	"net/netip"
)

func (d *decoder) address(top *mapping) {
	for _, item := range top.get("trusted_proxies").list() {
		network := read(item, netip.Prefix{}, parseNetwork)
		if network.Bits() == 0 {
			item.warnf("%s lets whoever can connect say who the caller is", network)
		}
		d.p.TrustedProxies = append(d.p.TrustedProxies, network)
	}
	header := top.get("client_ip_header")
	d.p.ClientIPHeader = read(header, "X-Forwarded-For", parseHeaderName)
	if header.set() && len(d.p.TrustedProxies) == 0 {
		header.warnf("has no effect without trusted_proxies")
	}
}

// parseNetwork reads a network or a single address. IPv4 mapped into IPv6 becomes plain IPv4, as peers' addresses do.
func parseNetwork(text string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(text)
	if addr, errAddr := netip.ParseAddr(text); errAddr == nil {
		network, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return network, errors.New("must be an address or a network, such as 127.0.0.1 or 10.0.0.0/8")
	}
	if network = network.Masked(); network.Addr().Is4In6() {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network, nil
}
