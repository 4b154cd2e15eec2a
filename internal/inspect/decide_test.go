package inspect

import (
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/policy"
)

func TestRegistryListsEnvoyRulesAndLimitsOnNoRoute(t *testing.T) {
	p, err := policy.Load("../../examples/envoy/weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := NewRegistry(p).Print(&out); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{`calls +per ip +bucket 60/1m`, `envoy\.edge\.remote_address +600 per 1m.*open.*edge\.yaml:4`, `0 warnings\.\n$`} {
		if !regexp.MustCompile(line).MatchString(out.String()) {
			t.Errorf("no %s in:\n%s", line, &out)
		}
	}
}
