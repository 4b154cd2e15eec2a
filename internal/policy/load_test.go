package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/reply"
)

const (
	everything = "testdata/everything.yaml"
	anyRoute   = "routes: [{match: /, limits: []}]\n"
)

func loadText(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse([]byte(text), "weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func fileText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// wantAll compares values in pairs: what was got, then what is wanted.
func wantAll(t *testing.T, pairs ...any) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !reflect.DeepEqual(pairs[i], pairs[i+1]) {
			t.Errorf("pair %d: got %#v, want %#v", i/2, pairs[i], pairs[i+1])
		}
	}
}

func TestDefaults(t *testing.T) {
	p := loadText(t, "limits: {a: {per: [ip], bucket: {rate: 30/1m}, on_failure: open}}\nroutes: [{match: /, limits: [a]}]")
	dataDir, _ := filepath.Abs("weir-data")
	l := p.Limit("a")
	wantAll(t,
		p.Listen, "127.0.0.1:8080",
		p.DataDir, dataDir,
		p.Namespace, "weir",
		p.Records, "",
		p.Counters.URL, "",
		p.ClientIPHeader, "X-Forwarded-For",
		p.Style, reply.Style{Dialect: reply.Standard, IETF: true, XRateLimit: true},
		p.Timeouts, Timeouts{10 * time.Second, 30 * time.Second, 30 * time.Second, 2 * time.Minute, 5 * time.Second, 5 * time.Minute, 30 * time.Second},
		p.Sizes, Sizes{10_000, 50_000, 64 << 10, 1 << 20, 128 << 20, 32 << 20, 32 << 20, 1 << 30, 255, 200},
		p.Admin == nil && p.TLS == nil && p.Upstream == nil && p.Capacity == nil && p.JWT == nil, true,
		len(p.TrustedProxies)+len(p.Warnings), 0,
		[]any{l.Unit, l.Rule.Size, l.Hold, l.OnMissing, l.MaxKeys}, []any{UnitRequests, int64(30), int64(1), MissingIP, 2_000_000},
		*p.Routes[0], Route{Name: "/", Match: "/", Written: Written{Match: "/"}, Line: 2, Limits: []*Limit{l}, pattern: p.Routes[0].pattern},
		p.Attribute("TIER").Index, AttrTier,
		p.Limit("b") == nil && p.Attribute("b") == nil, true,
	)
	c := loadText(t, "capacity: {}\n"+anyRoute).Capacity
	wantAll(t, []any{c.Concurrency, c.FairBy.Name, c.QueueWait, c.QueueSize}, []any{0, "tenant", time.Second, 1000})
	wantAll(t,
		loadText(t, "headers: []\n"+anyRoute).Style, reply.Style{Dialect: reply.Standard},
		loadText(t, "routes: [{match: /, auth: key, limits: []}]").Records, "sqlite",
		loadText(t, "records: sqlite\n"+anyRoute).Records, "sqlite",
	)
}

func TestEveryKeyReachesThePolicy(t *testing.T) {
	p, err := Load(everything)
	if err != nil {
		t.Fatal(err)
	}
	self, _ := filepath.Abs(everything)
	wantAll(t,
		p.Listen, "0.0.0.0:443",
		*p.TLS, TLS{self, self},
		p.Upstream.String(), "https://api.internal:8443",
		p.UpstreamCA, self,
		[]string{p.Admin.Listen, p.Admin.Token}, []string{"[::]:9091", "sesame"},
		p.DataDir, filepath.Join(filepath.Dir(self), "state"),
		p.Namespace, "shop",
		p.Timeouts, Timeouts{time.Second, 2 * time.Second, 3 * time.Second, 4 * time.Second, 6 * time.Second, 7 * time.Second, 8 * time.Second},
		p.Sizes, Sizes{5, 500, 16 << 10, 2 << 20, 64 << 20, 3_000_000, 4096, 2 << 30, 128, 20},
		[]any{p.Counters.URL, p.Counters.Timeout, p.Counters.Lease, p.Counters.RememberRefusals, p.Counters.CA, p.Counters.TLS.Key},
		[]any{"rediss://cache.internal:6379", 50 * time.Millisecond, 5 * time.Second, false, self, self},
		p.Records, "postgres://db.internal/weir",
		p.TrustedProxies, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("192.0.2.0/24")},
		p.ClientIPHeader, "Cf-Connecting-Ip",
		p.Style, reply.Style{Dialect: reply.Buzz, IETF: true, CORS: &reply.CORS{
			Origins: []string{"https://app.example.com", "http://localhost:5173"}, Credentials: true, MaxAge: time.Hour,
		}},
		p.OtherHosts, true,
		p.Tiers, []string{"free", "pro", "gold"},
		[]any{p.Keys.Prefix, p.Keys.Grace, p.Keys.Failures.Format(p.Keys.Failures.Rule), p.JWT.Forward}, []any{"shop_", 5 * time.Second, "7 per 2m", true},
		[]any{p.JWT.JWKS, p.JWT.Issuer, p.JWT.Audience, p.JWT.Algorithms},
		[]any{"https://auth.example.com/keys", "https://auth.example.com", "shop", []string{"RS256", "EdDSA"}},
		p.RunsPrefix, "/jobs",
		[]any{p.Capacity.Concurrency, p.Capacity.FairBy.Name, p.Capacity.Weights, p.Capacity.QueueWait, p.Capacity.QueueSize},
		[]any{8, "user", map[string]float64{"gold": 2.5}, 2 * time.Second, 10},
		p.Warnings, []Problem(nil),
	)

	var attributes []string
	for i, a := range p.Attributes {
		wantAll(t, a.Index, Attr(i))
		if a.Source != "" {
			attributes = append(attributes, fmt.Sprintln(a.Name, a.Source, a.Field, a.TrustClient, a.Lowercase))
		}
	}
	wantAll(t, strings.Join(attributes, ""), `tenant header X-Tenant false false
session header X-Session true false
account json login.name false true
email form email false false
locale query hl false false
visitor cookie vid false false
project path id false false
org jwt_claim org false false
plan app  false false
`)

	work, tokens, daily, flight, flaky := p.Limit("work"), p.Limit("tokens"), p.Limit("daily"), p.Limit("in-flight"), p.Limit("flaky")
	wantAll(t,
		work.Format(work.Rule), "1000ms/s, burst 8h, growing by 5ms/s to 10000ms/s",
		work.Format(work.RuleFor("PRO")), "2000ms/s, burst 9h, growing by 10ms/s to 20000ms/s",
		[]any{Names(work.Per), work.Hold, work.OnFailure, work.LocalShare, work.MaxKeys}, []any{[]string{"tenant", "project"}, int64(250_000), Local, 0.25, 500},
		tokens.Format(tokens.RuleFor("free")), "5000000 per calendar month (America/New_York)",
		tokens.Format(tokens.Tiers["pro"]), "9000000 per calendar quarter (America/New_York)",
		[]any{tokens.Index, tokens.Unit, tokens.Hold, tokens.OnMissing}, []any{1, "tokens", int64(1000), MissingRefuse},
		daily.Format(daily.Rule), "9 per calendar day (Asia/Tokyo)",
		[]any{flight.Shape, flight.Format(flight.Rule), flight.Shadow, flight.OnMissing}, []any{meter.Concurrency, "20 at once", true, MissingSkip},
		flaky.Format(flaky.Rule), "refuses 50%, retry after 2s",
	)

	r, i := p.Routes[0], p.Routes[0].Idempotency
	wantAll(t,
		[]any{r.Name, r.Query, r.Final, r.FailClosed, r.Upstream.String(), r.Timeout, r.Priority, r.Auth, r.Scopes, r.Runs},
		[]any{"execute", map[string]string{"mode": "fast"}, true, true, "h2c://127.0.0.1:3001", 90 * time.Second, Background, AuthKey, []string{"execute:write"}, true},
		r.Limits, []*Limit{work, tokens, daily},
		r.Costs, map[string]Cost{"tokens": {JSON: "usage.total_tokens"}, "requests": {Fixed: 3}},
		[]any{i.Required, Names(i.Per), i.TTL, i.Wait, i.IETFStatuses, i.Rerun}, []any{true, []string{"session"}, 7 * day, time.Duration(0), true, true},
		p.Routes[1].Costs["tokens"], Cost{Preset: "openai"},
	)
}

func TestIdentityFollowsWhatIsCountedButNotTheNumbers(t *testing.T) {
	identity := func(limit string) string {
		return loadText(t, "limits: {a: {"+limit+"}}\n"+anyRoute).Limit("a").Identity
	}
	base := identity("per: [ip], bucket: {rate: 1/s}, on_failure: open")
	for limit, same := range map[string]bool{
		"per: IP, bucket: {rate: 9/m, burst: 3}, on_failure: closed, shadow: true": true,
		"per: [host], bucket: {rate: 1/s}, on_failure: open":                       false,
		"per: [ip], bucket: {rate: 1/s}, on_failure: open, unit: tokens":           false,
		"per: [ip], window: {limit: 1, period: 1s}, on_failure: open":              false,
	} {
		if got := identity(limit) == base; got != same {
			t.Errorf("%s: same identity is %v, want %v", limit, got, same)
		}
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	t.Setenv("PORT", "81")
	const text = "listen: :${PORT}\nlimits:\n  a: {per: [ip], window: {limit: 5, period: 2h}, on_failure: closed}\nroutes:\n  - match: GET /café\n    limits: [a]\n    final: true\n"
	var tree any
	if err := yaml.Load([]byte(text), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, _ := json.MarshalIndent(tree, "", "\t")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, saved := range map[string]string{
		"plain":            text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"BOM":              "\uFEFF" + text,
		"UTF-16":           utf16,
		"blank lines":      strings.ReplaceAll(text, "\n", "  \n\n"),
		"no final newline": strings.TrimSpace(text),
		"markers":          "---\n" + text + "---\n",
		"letter case":      strings.NewReplacer("closed", "Closed", "[ip]", "[IP]", "2h", "2H", "true", "TRUE").Replace(text),
		"JSON":             string(asJSON),
	} {
		t.Run(name, func(t *testing.T) {
			p := loadText(t, saved)
			r := p.Routes[0]
			l := r.Limits[0]
			wantAll(t, []any{p.Listen, r.Match, r.Final, l.Format(l.Rule), l.OnFailure, l.Per[0].Index}, []any{":81", "GET /café", true, "5 per 2h", Closed, AttrIP})
		})
	}
}

func TestVariablesAreReadAfterParsing(t *testing.T) {
	const awkward = "a, b}: #\nlisten: ${N}"
	t.Setenv("TOKEN", awkward)
	t.Setenv("N", "42")
	p := loadText(t, `# ${UNSET} in a comment is nothing
admin: {token: ${TOKEN}}
limits: {a: {per: [], bucket: {rate: ${N}/s, burst: "1${N}"}, on_failure: open}}
routes: [{match: /, limits: [a], query: {q: $${N}, r: $5}}]`)
	wantAll(t,
		p.Admin.Token, awkward,
		p.Limit("a").Format(p.Limit("a").Rule), "42/s, burst 142",
		p.Routes[0].Query, map[string]string{"q": "${N}", "r": "$5"},
	)
}

func TestMergesYieldToEarlierKeys(t *testing.T) {
	p := loadText(t, `
x-a: &a {on_failure: closed, per: &who [host]}
x-b: &b {on_failure: open, shadow: true, concurrency: {limit: 1}}
limits:
  one: {<<: [*a, *b], concurrency: {limit: 2}}
  two: {<<: *b, per: *who}
`+anyRoute)
	one, two := p.Limit("one"), p.Limit("two")
	wantAll(t,
		[]any{one.OnFailure, one.Shadow, one.Rule.Size}, []any{Closed, true, int64(2)},
		[]any{two.OnFailure, Names(two.Per), two.Rule.Size}, []any{Open, []string{"host"}, int64(1)},
	)
}

func manyRoutes(n int) []byte {
	var b strings.Builder
	b.WriteString("limits:\n")
	for i := range n {
		fmt.Fprintf(&b, "  l%d: {per: [ip], bucket: {rate: 30/1m}, on_failure: open}\n", i)
	}
	b.WriteString("routes:\n")
	for i := range n {
		fmt.Fprintf(&b, "  - match: GET /things/%d/{id}\n    limits: [l%[1]d]\n", i)
	}
	return []byte(b.String())
}

// allocated is the bytes that it takes to load and check a policy of n routes.
func allocated(t *testing.T, data []byte, n int) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p, err := Parse(data, "")
	if err != nil || len(p.Routes) != n {
		t.Fatalf("%d routes: %v", n, err)
	}
	_ = p.CheckProxy() // for its cost
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestTenThousandRoutesLoadInProportion(t *testing.T) {
	identical := func(n int) []byte { return []byte("routes:\n" + strings.Repeat("- {match: /a, limits: []}\n", n)) }
	for name, text := range map[string]func(int) []byte{"different": manyRoutes, "identical": identical} {
		if ratio := allocated(t, text(10_000), 10_000) / allocated(t, text(1000), 1000); ratio > 15 {
			t.Errorf("ten times the %s routes allocate %.1f times the memory", name, ratio)
		}
	}
}

func TestJSONLoadsInTheMemoryOfYAML(t *testing.T) {
	var tree any
	if err := yaml.Load(manyRoutes(500), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, _ := json.Marshal(tree)
	if ratio := allocated(t, asJSON, 500) / allocated(t, manyRoutes(500), 500); ratio > 1.3 {
		t.Errorf("JSON allocates %.1f times as much", ratio)
	}
}

func TestRouteCountIsCapped(t *testing.T) {
	routes := "x-r: &r {match: /, limits: []}\nroutes: [*r" + strings.Repeat(", *r", 10_000) + "]\n"
	_, err := Parse([]byte(routes), "")
	wantAll(t, fmt.Sprint(err), "policy:2: routes: there are 10001, and the most is 10000; raise sizes.routes to allow more")
	wantAll(t, len(loadText(t, routes+"sizes: {routes: 10001}").Routes), 10_001)
}

func TestFileSizeIsCapped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weir.yaml")
	load := func(size int) error {
		if err := os.WriteFile(path, []byte(anyRoute+strings.Repeat("\n", size-len(anyRoute))), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(path)
		return err
	}
	wantAll(t, fmt.Sprint(load(8<<20+1)), path+": the policy is larger than 8.0 MiB; set WEIR_MAX_POLICY_SIZE to allow more")
	t.Setenv(MaxSizeVariable, "1KiB")
	wantAll(t, load(1024), nil, load(1025) != nil, true)
	t.Setenv(MaxSizeVariable, "lots")
	wantAll(t, strings.HasPrefix(fmt.Sprint(load(100)), "WEIR_MAX_POLICY_SIZE: must be a size"), true)
}

func TestAnEmptyVariableCannotWidenARoute(t *testing.T) {
	t.Setenv("HOOK", "")
	for _, route := range []string{"match: /hooks/${HOOK}", "match: /hooks, query: {token: ${HOOK}}"} {
		if _, err := Parse([]byte("routes: [{limits: [], final: true, "+route+"}]"), ""); !strings.Contains(fmt.Sprint(err), "${HOOK} is empty") {
			t.Errorf("%s: %v", route, err)
		}
	}
}

func TestMissingFileIsTellable(t *testing.T) {
	if _, err := Load(filepath.Join(t.TempDir(), "weir.yaml")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v, want an error that wraps os.ErrNotExist", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(fileText(f, everything))
	for _, c := range faults {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse([]byte(text), "weir.yaml")
		if err != nil {
			var faults *Error
			if !errors.As(err, &faults) || len(faults.Problems) == 0 || len(faults.Problems) > maxFaults {
				t.Fatalf("not a list of faults: %#v", err)
			}
			return
		}
		for i, l := range p.Limits {
			if l.Index != i || !isName(l.Name) || l.OnFailure == "" || l.Hold < 1 || (l.Rule == nil) != (l.Shape == meter.Random) || l.Format(l.Rule) == "" {
				t.Fatalf("limit is not whole: %+v", l)
			}
			for tier, rule := range l.Tiers {
				if rule == nil {
					t.Fatalf("tier %q has no rule", tier)
				}
			}
		}
		for r, plan := range p.Covers() {
			if !slices.Contains(plan.Routes, r) && !plan.final {
				t.Fatalf("route is not in its own plan: %+v", r)
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		data := manyRoutes(n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Parse(data, ""); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
