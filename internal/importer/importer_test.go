package importer

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/policy"
)

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parse(text string) *policy.Policy { return must(policy.Parse([]byte(text), "")) }

// wantLines checks that lines has one line for each of want, in order, that contains it.
func wantLines(t *testing.T, lines []string, want ...string) {
	t.Helper()
	if !slices.EqualFunc(lines, want, strings.Contains) {
		t.Errorf("got %q, want lines with %q", lines, want)
	}
}

const (
	workerTOML = `name = "app"
[[ratelimits]]
name = "CHAT"
namespace_id = "1"
[ratelimits.simple]
limit = 30
period = 60

[[ratelimits]]
name = "CHAT_PUBLIC"
namespace_id = "1"
simple = { limit = 30, period = 60 }

[[unsafe.bindings]]
name = "OLD"
type = "ratelimit"
namespace_id = 1
simple = { limit = 5, period = 60, mitigation_timeout = 10 }

[[unsafe.bindings]]
name = "OTHER"
type = "metadata"

[[env.staging.ratelimits]]
name = "CHAT"
namespace_id = "2"
simple = { limit = 300, period = 10 }
`
	workerJSONC = `{
  // the same, with comments and trailing commas
  "ratelimits": [
    {"name": "CHAT", "namespace_id": "1", "simple": {"limit": 30, "period": 60}},
    {"name": "CHAT_PUBLIC", "namespace_id": "1", "simple": {"limit": 30, "period": 60}}, /* shared */
  ],
  "unsafe": {"bindings": [{"name": "OLD", "type": "ratelimit", "namespace_id": "1", "simple": {"limit": 5, "period": 60, "mitigation_timeout": 10}}]},
  "env": {"staging": {"ratelimits": [{"name": "CHAT", "namespace_id": "2", "simple": {"limit": 300, "period": 10}}]}},
} // end`
)

func TestEachFormOfAConfigGivesAPolicyThatAgreesWithIt(t *testing.T) {
	for name, text := range map[string]string{
		"w.toml": workerTOML, "w.jsonc": workerJSONC, "W.TOML": "\ufeff" + strings.ReplaceAll(workerTOML, "\n", "\r\n"),
	} {
		path := write(t, name, text)
		draft := must(must(ReadWrangler(path, "")).Draft([]string{"closed", "CHAT_PUBLIC=open"}))
		wantLines(t, draft.Notes, `"mitigation_timeout"`, `300 per 10s in the environment "staging"`, `"CHAT" and "OLD" share a counter`, `"CHAT" fails open`, "per ip", "routes", "stricter")
		p := parse(draft.Policy)
		if chat, old := p.Limit("CHAT"), p.Limit("OLD"); len(p.Limits) != 2 || chat.Rule.Size != 30 || len(chat.Bindings) != 2 ||
			chat.OnFailure != policy.Open || old.Rule.Size != 5 || old.OnFailure != policy.Closed {
			t.Errorf("%s gave\n%s", name, draft.Policy)
		}
		wantLines(t, must(CheckWrangler(p, path, "")).Faults)
		wantLines(t, must(CheckWrangler(p, path, "staging")).Faults, `"CHAT" is 300 per 10s, but`, `no binding "CHAT_PUBLIC"`, `no binding "OLD"`)
	}
}

func TestPostureIsNeverGuessed(t *testing.T) {
	w := must(ReadWrangler(write(t, "w.toml", workerTOML), ""))
	_, err := policy.Parse([]byte(must(w.Draft([]string{"CHAT=open"})).Policy), "")
	if err == nil || !strings.Contains(err.Error(), `"OLD": on_failure is required`) {
		t.Errorf("a draft with no posture for OLD gave %v", err)
	}
	for _, postures := range [][]string{{"ajar"}, {"NOBODY=open"}, {"CHAT=open", "CHAT_PUBLIC=closed"}} {
		if _, err := w.Draft(postures); err == nil {
			t.Errorf("%q was accepted", postures)
		}
	}
}

func TestEachDisagreementWithABindingIsAFault(t *testing.T) {
	path := write(t, "w.toml", workerTOML)
	wantLines(t, must(CheckWrangler(parse(`
limits:
  CHAT: {per: [ip], bucket: {rate: 30/1m}, on_failure: open}
  old:  {per: [ip], window: {limit: 5, period: 10s}, on_failure: open, binding: OLD}
  gone: {per: [ip], window: {limit: 5, period: 10s}, on_failure: open, binding: true}
  own:  {per: [ip], window: {limit: 5, period: 10s}, on_failure: open, binding: false}
routes: [{match: /, limits: []}]`), path, "")).Faults, `"CHAT_PUBLIC" has no limit`, `"OLD" is 5 per 60s, but the limit "old" (line 4) is 5 per 10s`, `no binding "gone"`)
}

func TestConfigThatCouldBeMisreadIsAnError(t *testing.T) {
	for change, want := range map[[2]string]string{
		{"[[ratelimits]]\nname = \"CHAT_P", "[[rate_limits]]\nname = \"CHAT_P"}: "must be ratelimits",
		{`"ratelimit"`, `"RateLimit"`}:                                          `type must be "ratelimit"`,
		{"limit = 5,", "limit = 5.5,"}:                                          `"OLD": limit must be a whole number`,
		{"limit = 300,", ""}:                                                    `environment "staging": binding "CHAT": limit must be`,
		{`"CHAT_PUBLIC"`, `"CHAT"`}:                                             "declared twice",
		{"period = 60\n", "period = sixty\n"}:                                   "w.toml:7:",
	} {
		_, err := ReadWrangler(write(t, "w.toml", strings.Replace(workerTOML, change[0], change[1], 1)), "")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", change[1], err, want)
		}
	}
	if _, err := ReadWrangler(write(t, "w.jsonc", strings.Repeat("[", 1<<20)), ""); err == nil || !strings.Contains(err.Error(), "nests deeper") {
		t.Errorf("deep nesting gave %v", err)
	}
}

func FuzzAnyBindingNameStaysText(f *testing.F) {
	for _, name := range []string{"A", "$a", "true", "1e3", "${HOME}", "a\nroutes: []", "é]", "null"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || name != strings.TrimSpace(name) || strings.ToValidUTF8(name, "") != name {
			return
		}
		draft := must(Wrangler{Bindings: []Binding{{Name: name, Limit: 1, Period: 1e10}}}.Draft([]string{"open"}))
		if p := parse(draft.Policy); len(p.Limits) != 1 || !slices.Equal(p.Limits[0].Bindings, []string{name}) {
			t.Fatalf("%q gave\n%s", name, draft.Policy)
		}
	})
}

// Whatever config can be read gives a policy that loads, and that agrees with it.
func FuzzWrangler(f *testing.F) {
	f.Add(workerTOML, true)
	f.Add(workerJSONC, false)
	f.Fuzz(func(t *testing.T, text string, isTOML bool) {
		path := write(t, map[bool]string{true: "w.toml", false: "w.jsonc"}[isTOML], text)
		w, err := ReadWrangler(path, "")
		if err != nil {
			return
		}
		if draft, err := w.Draft([]string{"open"}); err == nil {
			wantLines(t, must(CheckWrangler(parse(draft.Policy), path, "")).Faults)
		}
	})
}

// Under a limit on everything, an operation can only be limited, or be one that no request can call.
func FuzzOpenAPI(f *testing.F) {
	f.Add(`{"swagger": "2.0", "host": "a.example", "basePath": "/v1", "paths": {"/a/{b}": {"$ref": "#/x/a~1b"}}, "x": {"a/b": {"get": {}}}}`, false)
	f.Add("openapi: 3.1.0\nservers: [{url: '/{v}', variables: {v: {default: v1, enum: [v2]}}}]\npaths: {/a: &a {get: {}}, /b: {<<: *a}}", true)
	p := parse("limits: {all: {per: [ip], bucket: {rate: 9/s}, on_failure: open}}\nroutes: [{match: /, limits: [all]}]")
	f.Fuzz(func(t *testing.T, text string, isYAML bool) {
		r, err := CheckOpenAPI(p, write(t, map[bool]string{true: "api.yaml", false: "api.json"}[isYAML], text), "")
		if err == nil && (!strings.HasSuffix(r.Summary, " 0 are exempt") || strings.HasPrefix(r.Summary, "of 0 ")) {
			t.Fatal(r.Summary)
		}
	})
}

const coveredPolicy = `
limits:
  calls: {per: [ip], bucket: {rate: 9/s}, on_failure: open}
  trial: {per: [ip], bucket: {rate: 9/s}, on_failure: open, shadow: true}
routes:
  - {match: GET /v1/health, limits: []}
  - {match: "GET /v1/users/{id}", limits: [calls]}
  - {match: DELETE /v1/users/me, limits: [calls]}
  - {match: /v1/beta/, limits: [trial]}`

func TestOperationMustMeetALimitOrBeExempt(t *testing.T) {
	const paths = `"paths": {"x-note": 1, "/health": {"get": {}}, "/beta/x": {"$ref": "#/parts/a~1b"},
		"/users/{id}": {"parameters": [], "get": {}, "head": {}, "delete": {"summary": "\ud83d\udca5"}}}, "parts": {"a/b": {"post": {}}}}`
	for _, head := range []string{
		`{"swagger": "2.0", "host": "api.example", "basePath": "/v1", `,
		`{"openapi": "3.1.0", "servers": [{"url": "https://{h}:8443/{v}/", "variables": {"h": {"default": "api.example"}, "v": {"default": "v1"}}}, {"url": "/v1"}], `,
	} {
		r := must(CheckOpenAPI(parse(coveredPolicy), write(t, "api.json", head+paths), ""))
		wantLines(t, append(r.Faults, r.Summary), "POST /beta/x meets only shadow", "DELETE /users/{id} matches no route at api.example", "of 5 operations, 2 meet a limit and 1 are exempt")
	}
}

func TestOperationIsCheckedUnderItsOwnServersAndInOtherFiles(t *testing.T) {
	path := write(t, "api.yaml", "openapi: 3.0.3\nservers: [{url: /v1}]\npaths:\n  /health: {$ref: health.yaml}\n")
	if err := os.WriteFile(filepath.Join(filepath.Dir(path), "health.yaml"), []byte("get: {servers: [{url: /v2}], responses: {200: {}}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantLines(t, must(CheckOpenAPI(parse(coveredPolicy), path, "")).Faults, "GET /health matches no route at localhost/v2")
	wantLines(t, must(CheckOpenAPI(parse(coveredPolicy), path, "https://api.example/v1")).Faults)
}

func TestDescriptionThatWouldPassByDefaultIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		"paths: {/a: {get: {}}}":                                  "no openapi or swagger key",
		"openapi: 3.1.0\nPaths: {/a: {get: {}}}":                  "no operations",
		"openapi: 3.1.0\npaths: {/a: {$ref: '#/paths/~1a'}}":      "cannot follow",
		"openapi: 3.1.0\npaths: {/a: {$ref: 'https://x.test/a'}}": "cannot follow",
		"openapi: 3.1.0\npaths: {/a: {$ref: '#/nothing'}}":        "leads nowhere",
	} {
		if _, err := CheckOpenAPI(parse(coveredPolicy), write(t, "api.yaml", text), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestAnAliasBombIsRefused(t *testing.T) {
	for _, level := range []string{"[%s]", "{<<: [%s]}"} {
		text := "openapi: 3.1.0\npaths: {/a: {get: {}}}\nx-a: &a {k: v}\n"
		for name := 'b'; name <= 'z'; name++ {
			text += "x-" + string(name) + ": &" + string(name) + " " + strings.Replace(level, "%s", strings.Repeat("*"+string(name-1)+", ", 10), 1) + "\n"
		}
		if _, err := readOperations(write(t, "api.yaml", text)); err == nil || !strings.Contains(err.Error(), "excessive aliasing") {
			t.Errorf("%s: got %v", level, err)
		}
	}
}

func TestARepeatedPathIsAnError(t *testing.T) {
	_, err := readOperations(write(t, "api.yaml", "openapi: 3.1.0\npaths:\n  /a: {get: {}}\n  /a: {put: {}}\n"))
	if err == nil || !strings.Contains(err.Error(), `line 4: the key "/a" is given twice`) {
		t.Errorf("got %v", err)
	}
}

func TestPostureTakenFromASharedCounterIsListed(t *testing.T) {
	w := must(ReadWrangler(write(t, "w.toml", workerTOML), ""))
	const note = `binding "CHAT_PUBLIC" fails open, since it shares a counter with "CHAT"`
	for postures, want := range map[string]bool{"closed CHAT=open": true, "CHAT=open": true, "open CHAT=open": false, "closed": false} {
		if draft := must(w.Draft(strings.Fields(postures))); strings.Contains(draft.Policy, note) != want {
			t.Errorf("%q gave\n%s", postures, draft.Policy)
		}
	}
}

func TestBindingsInAnotherTableAreListed(t *testing.T) {
	text := strings.ReplaceAll(workerTOML, "[[env.staging.ratelimits]]", "[[previews.ratelimits]]")
	wantLines(t, must(ReadWrangler(write(t, "w.toml", text), "")).Notes, `"previews" are not read`, "mitigation_timeout")
}

func TestEnvironmentsThatDisagreeNeedOneChosen(t *testing.T) {
	path := write(t, "w.toml", `
env.dev.ratelimits = [{name = "CHAT", namespace_id = "1", simple = {limit = 300, period = 60}}]
env.production.ratelimits = [{name = "CHAT", namespace_id = "2", simple = {limit = 30, period = 60}}]`)
	p := parse("limits: {CHAT: {per: [ip], window: {limit: 300, period: 1m}, on_failure: open}}\nroutes: [{match: /, limits: [CHAT]}]")
	wantLines(t, must(CheckWrangler(p, path, "")).Faults, `"CHAT" differs between environments`)
	wantLines(t, must(CheckWrangler(p, path, "dev")).Faults)
	if _, err := must(ReadWrangler(path, "")).Draft([]string{"open"}); err == nil || !strings.Contains(err.Error(), "choose one with --env") {
		t.Errorf("a draft with no environment chosen gave %v", err)
	}
}

func TestNoOperationOrServerIsPassedOver(t *testing.T) {
	const head = "openapi: 3.0.3\nservers: [{url: /v1}]\n"
	for text, want := range map[string][]string{
		"openapi: 3.0.3\nservers: [{url: '/{v}', variables: {v: {default: v1, enum: [v1, v2]}}}]\npaths: {/health: {get: {}}}": {"GET /health matches no route at localhost/v2"},
		head + "paths: {/health: {get: {}}}\nx-ms-paths: {'/blobs?comp=list': {get: {}}}":                                      {"GET /blobs?comp=list matches no route"},
		head + "paths: {'/users/{id}': {x-amazon-apigateway-any-method: {}}}":                                                  {"DELETE", "OPTIONS", "PATCH", "POST", "PUT"},
		head + "paths: {/health: {get: {$ref: '#/x-get'}}}\nx-get: {servers: [{url: /v2}]}":                                    {"GET /health matches no route at localhost/v2"},
	} {
		wantLines(t, must(CheckOpenAPI(parse(coveredPolicy), write(t, "api.yaml", text), "")).Faults, want...)
	}
}
