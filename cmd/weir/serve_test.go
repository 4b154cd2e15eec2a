package main

import (
	"testing"

	"github.com/weir/weir/internal/policy"
)

func TestHostedAPIGetsItsOwnHostAndALocalOneTheCallers(t *testing.T) {
	for upstream, want := range map[string]policy.Host{
		"https://api.example.com": policy.HostOfUpstream,
		"https://localhost:8443":  policy.HostOfUpstream,
		"http://api.example.com":  policy.HostOfUpstream,
		"http://127.0.0.1:3000":   policy.HostOfCaller,
		"http://[::1]:3000":       policy.HostOfCaller,
		"http://localhost:3000":   policy.HostOfCaller,
		"h2c://api:3000":          policy.HostOfCaller,
	} {
		p, err := oneLimitPolicy(upstream, "1/s", "")
		if err != nil {
			t.Fatal(err)
		}
		if p.UpstreamHost != want {
			t.Errorf("%s is sent the Host of the %s", upstream, p.UpstreamHost)
		}
	}
}
