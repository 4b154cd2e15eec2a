package packaging

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestEveryShippedPolicyLoadsWithNoWarning(t *testing.T) {
	t.Parallel()
	root := testbed.Root(t)
	for path := range strings.Lines(sh(t, root, `grep -rl '^routes:' --include='*.yaml' deploy examples packaging`)) {
		path = strings.TrimSpace(path)
		t.Run(path, func(t *testing.T) { passesCheck(t, root, path) })
	}
	t.Run("with the lines that are commented out", func(t *testing.T) {
		text := regexp.MustCompile(`(?m)^# ( *\w+:( |$))`).ReplaceAllString(shipped(t, "packaging/weir.yaml"), "$1")
		contains(t, text, "\nadmin:", "\ntrusted_proxies:")
		passesCheck(t, root, testbed.WriteFile(t, t.TempDir(), "weir.yaml", text))
	})
}

func passesCheck(t *testing.T, dir, path string) {
	check := testbed.Command(t, dir, "check", "--strict", "-c", path)
	check.Env = append(os.Environ(), "WEIR_ADMIN_TOKEN="+strings.Repeat("0123", 16), "WEIR_COUNTERS=redis://redis", "WEIR_RECORDS=postgres://postgres/weir")
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
