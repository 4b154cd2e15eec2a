package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestImportedPolicyPassesTheChecksUntilItDrifts(t *testing.T) {
	t.Parallel()
	dir, wrangler := t.TempDir(), filepath.Join(testbed.Root(t), "examples", "wrangler.toml")
	openapi := filepath.Join(testbed.Root(t), "weirtest", "testdata", "openapi.yaml")
	draft, notes, exit := testbed.Run(t, dir, "import", "wrangler", wrangler, "--on-failure", "closed")
	if exit != 0 || !strings.Contains(notes, "per ip") {
		t.Fatalf("import: exit %d, %s", exit, notes)
	}
	for _, c := range []struct{ from, to, fault string }{
		{"", "", ""},
		{"limit: 120", "limit: 121", `binding "EMBED_RL" is 120 per 60s`},
		{"match: /", "match: POST /", "GET /usage matches no route"},
	} {
		testbed.WriteFile(t, dir, "weir.yaml", strings.Replace(draft, c.from, c.to, 1))
		_, stderr, exit := testbed.Run(t, dir, "check", "--wrangler", wrangler, "--openapi", openapi)
		if (exit == 0) != (c.fault == "") || !strings.Contains(stderr, c.fault) {
			t.Errorf("with %q: exit %d, %s", c.to, exit, stderr)
		}
	}
}

func TestAChoiceForAFileThatIsNotCheckedIsAnError(t *testing.T) {
	t.Parallel()
	for flag, needs := range map[string]string{"--env": "--wrangler", "--server": "--openapi"} {
		_, stderr, exit := testbed.Run(t, testbed.Root(t), "check", "-c", "examples/praxa.yaml", flag, "production")
		if exit == 0 || !strings.Contains(stderr, needs) {
			t.Errorf("%s: exit %d, %s", flag, exit, stderr)
		}
	}
}
