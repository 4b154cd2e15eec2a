package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

// checkDir returns a folder that holds policy as its weir.yaml.
func checkDir(t *testing.T, policy string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "weir.yaml"), []byte(policy), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestCheckAndExplainPrintWhatTheirPageShows(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testbed.Root(t), "docs", "check.md"))
	if err != nil {
		t.Fatal(err)
	}
	dir := checkDir(t, regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(page))[1])
	shown := regexp.MustCompile("(?s)```console\n\\$ weir (.*?)\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(shown) < 2 {
		t.Fatalf("the page shows %d commands", len(shown))
	}
	for _, block := range shown {
		stdout, stderr, exit := testbed.Run(t, dir, strings.Fields(strings.ReplaceAll(block[1], "'", ""))...)
		if stdout != block[2] || stderr != "" || exit != 0 {
			t.Errorf("weir %s: exit %d\n%s%s\nthe page has:\n%s", block[1], exit, stdout, stderr, block[2])
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the commands left files behind: %v", left)
	}
}

func TestCheckFailsOnABadPolicyAndSaysWhere(t *testing.T) {
	t.Parallel()
	dir := checkDir(t, "limits:\n  login: {per: [ip], window: {limit: 5, period: 1m}}\nroutes: [{match: /, limits: [login]}]\n")
	const want = "weir.yaml:2: limit \"login\": on_failure is required (open, closed or local)\n"
	if stdout, stderr, exit := testbed.Run(t, dir, "check"); stdout != "" || stderr != want || exit != 1 {
		t.Errorf("exit %d, stdout %q, stderr %q", exit, stdout, stderr)
	}
	for file, line := range map[string]int{"weir.yaml": 2, "absent.yaml": 0} {
		stdout, _, exit := testbed.Run(t, dir, "check", "--json", "-c", file)
		var got struct {
			Valid  bool
			Errors []struct{ Line int }
		}
		if err := json.Unmarshal([]byte(stdout), &got); err != nil || exit != 1 || got.Valid || len(got.Errors) != 1 || got.Errors[0].Line != line {
			t.Errorf("%s: exit %d, %v: %s", file, exit, err, stdout)
		}
	}
}

func TestCheckFailsOnAWarningOnlyIfStrict(t *testing.T) {
	t.Parallel()
	dir := checkDir(t, "limits: {spare: {random: {refuse: 1}, on_failure: open}}\nroutes: [{match: /, limits: []}]\n")
	if _, stderr, exit := testbed.Run(t, dir, "check"); exit != 0 || !strings.HasPrefix(stderr, `warning: weir.yaml:1: limit "spare": no route names it`) {
		t.Errorf("exit %d: %s", exit, stderr)
	}
	stdout, _, exit := testbed.Run(t, dir, "check", "--strict", "--json")
	var got struct {
		Valid    bool
		Warnings []struct{ Message string }
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || exit != 1 || !got.Valid || len(got.Warnings) != 1 {
		t.Errorf("exit %d, %v: %s", exit, err, stdout)
	}
}

func TestCheckRefusesAKeyFileThatServeWould(t *testing.T) {
	t.Parallel()
	dir := checkDir(t, "jwt: {key_file: secret, issuer: a, audience: b, algorithms: [HS256]}\nroutes: [{match: /, auth: jwt, limits: []}]\n")
	if _, stderr, exit := testbed.Run(t, dir, "check"); exit != 0 {
		t.Errorf("with no file: exit %d, %s", exit, stderr)
	}
	for size, want := range map[int]int{31: 1, 32: 0} {
		testbed.WriteFile(t, dir, "secret", strings.Repeat("s", size))
		if _, stderr, exit := testbed.Run(t, dir, "check"); exit != want || strings.Contains(stderr, "32 bytes") != (want == 1) {
			t.Errorf("with %d bytes: exit %d, %s", size, exit, stderr)
		}
	}
}
