package policy_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/policy"
)

func TestATokenSuppliesOnlyItsUserUnlessAClaimIsNamed(t *testing.T) {
	const text = `
jwt: {jwks: "https://auth.example.com/keys", issuer: me, audience: api, algorithms: [RS256]}
limits: {calls: {per: [PER], window: {limit: 1, period: 1h}, on_failure: open}}
routes: [{match: /, auth: jwt, limits: [calls]}]
`
	for _, c := range []struct {
		per, attributes string
		loads           bool
	}{{"user", "", true}, {"tenant", "", false}, {"key", "", false}, {"tenant", "attributes: {tenant: {jwt_claim: org}}", true}} {
		_, err := policy.Parse([]byte(strings.Replace(text, "PER", c.per, 1)+c.attributes), "")
		if (err == nil) != c.loads || err != nil && !strings.Contains(err.Error(), "jwt_claim") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
