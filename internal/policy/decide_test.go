package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func wantFault(t *testing.T, err error, part string) {
	t.Helper()
	if part == "" && err != nil || !strings.Contains(fmt.Sprint(err), part) {
		t.Errorf("got %v, want %q", err, part)
	}
}

func TestAListenerThatWouldRefuseOtherMachinesIsWarnedOf(t *testing.T) {
	p, err := Parse([]byte("decide: {grpc_listen: ':8082', token: sesame}"), "weir.yaml")
	if err != nil || len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0].Message, "grpc_listen: other machines are refused") {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestDecideSectionIsChecked(t *testing.T) {
	const byTenant = "\nlimits: {a: {per: [tenant], bucket: {rate: 1/s}, on_failure: open}}"
	const fromApp = "\nupstream: http://127.0.0.1:3000\nattributes: {tenant: {app: true}}"
	for text, fault := range map[string]string{
		"decide: {}":            "",
		"decide: {}" + byTenant: "",
		"decide: {listen: ':8081', token: t, plaintext: true}":                       "",
		"decide: {listen: ':8081'}":                                                  "token is required",
		"decide: {grpc_listen: '10.0.0.1:1'}":                                        "token is required",
		"decide: {grpc_listen: '127.0.0.1:8081'}":                                    "also the decision listener's",
		"decide: {listen: '127.0.0.1:9090'}\nadmin: {}":                              "also the admin listener's",
		"decide: {client_ca: ca.pem}":                                                "needs tls",
		"decide: {envoy_configs: []}":                                                "envoy_on_failure is required",
		"decide: {envoy_configs: a, envoy_on_failure: open}":                         "no such file",
		"decide: {forward_auth: true}":                                               "routes is required",
		"decide: {forward_auth: true}\nroutes: [{match: /, limits: [a]}]" + byTenant: "nothing supplies tenant",
		"decide: {}\nroutes: [{match: /, limits: []}]" + fromApp + byTenant:          "",
		"decide: {}\nroutes: [{match: /, limits: [a]}]" + fromApp + byTenant:         "only a Go program",
	} {
		p, err := Parse([]byte(text), "weir.yaml")
		if err == nil {
			wantAll(t, p.Warnings, []Problem(nil))
			err = p.CheckProxy()
		}
		wantFault(t, err, fault)
	}
}

func TestForwardAuthStopsTheLoadForWhatItCannotHonour(t *testing.T) {
	for settings, fault := range map[string]string{
		"limits: [words], cost: {tokens: 3}}]":      "",
		"limits: [time]}]":                          `weir.yaml:8: route "chat": the limit "time" on time needs the request's end`,
		"limits: [words]}]":                         `"words" on tokens`,
		"limits: [words], cost: {tokens: openai}}]": `"words" on tokens`,
		"limits: [], cost: {tokens: openai}}]":      "its cost in tokens",
		"limits: [slot]}]":                          `concurrency limit "slot"`,
		"limits: [logins]}]":                        `attribute "account" of the limit "logins" needs the request's body`,
		"limits: [], auth: key, idempotency: {}}]":  "idempotency needs",
		"limits: [], auth: key, runs: true}]":       "runs needs",
		"limits: [], timeout: 1s}]":                 "timeout needs",
		"limits: []}]\ncapacity: {}":                "capacity: forward_auth",
	} {
		_, err := Parse([]byte(`decide: {forward_auth: true}
attributes: {account: {form: user}}
limits:
  time: {per: [ip], unit: time, bucket: {rate: 1s/s}, on_failure: open}
  words: {per: [ip], unit: tokens, bucket: {rate: 10/s}, on_failure: open}
  slot: {per: [ip], concurrency: {limit: 1}, on_failure: open}
  logins: {per: [account], bucket: {rate: 1/s}, on_failure: open}
routes: [{name: chat, match: /, `+settings), "weir.yaml")
		wantFault(t, err, fault)
	}
}

// loadEnvoy takes pairs of a name within the folder of rules, and its text.
func loadEnvoy(t *testing.T, files ...string) (*Policy, error) {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, "rules", files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[i+1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return Parse([]byte("decide: {envoy_configs: [rules/], envoy_on_failure: local}\nsizes: {routes: 20}"), filepath.Join(dir, "weir.yaml"))
}

func TestEnvoyFilesCompileToLimits(t *testing.T) {
	p, err := loadEnvoy(t, "a.yaml", "\uFEFFdomain: d\r\ndescriptors:\r\n"+`
  - key: user
    value:
    shadow_mode: y
    rate_limit: {unit: Week, requests_per_unit: 1_000, shadow_mode: false}
  - key: flag
    value: 010
    descriptors:
      - {key: home, value: " ${HOME}", rate_limit: {unit: second}}
`, "more/b.YML", "domain: d\ndescriptors: [{key: flag, value: true, rate_limit: {unit: month, requests_per_unit: 5}}]",
		"..data/a.yaml", "a copy", "notes.txt", "")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, rule := range p.Decide.Envoy.Rules {
		l := rule.Limit
		wantAll(t, p.Limits[l.Index], l, l.OnFailure, Local)
		got = append(got, fmt.Sprint(l.Name, " ", l.Format(l.Rule), " ", l.Shadow, " ", filepath.Base(rule.Place)))
	}
	wantAll(t, got, []string{
		"envoy.d.user 1000 per 7d, aligned to the epoch true a.yaml:4",
		"envoy.d.flag_010.home____HOME_ 0 per 1s, aligned to the epoch false a.yaml:11",
		"envoy.d.flag_true 5 per 30d, aligned to the epoch false b.YML:2",
	}, p.Decide.Envoy.Domains["d"].Children["flag_010"].Children["home_ ${HOME}"] != nil, true, len(p.Warnings), 3)
	for _, warning := range []string{"notes.txt is not read", "shadow_mode: has no effect at this level", "refuses every request"} {
		wantAll(t, strings.Contains(fmt.Sprint(p.Warnings), warning), true)
	}
}

func TestEnvoyFaultsNameTheirFileAndLine(t *testing.T) {
	for descriptors, fault := range map[string]string{
		"{value: v}":                                         "key is required",
		"{key: ''}":                                          "key: is empty",
		"{key: k, rate_limt: {}}":                            `did you mean "rate_limit"`,
		"{key: k_v}, {key: k, value: v}":                     "same key and value",
		"{key: k, value: [a]}":                               "single value",
		"{key: k, share_threshold: true}":                    "needs a value with a *",
		"{key: k, shadow_mode: maybe}":                       "true or false",
		"{key: k, rate_limit: {}}":                           "must be second, minute",
		"{key: k, rate_limit: {unit: fortnight}}":            "must be second, minute",
		"{key: k, rate_limit: {unit: day, unlimited: true}}": "cannot go with unlimited",
		"{key: k, rate_limit: {unit: day, requests_per_unit: 4294967296}}": "whole number",
		"{key: k, rate_limit: {unlimited: true, replaces: [{}]}}":          "name is required",
		"{key: k, rate_limit: {name: a, replaces: [{name: a}]}}":           "replace itself",
		"k": "must be a mapping",
		strings.Repeat("{key: k, descriptors: [", 21) + strings.Repeat("]}", 21): "raise sizes.routes",
	} {
		_, err := loadEnvoy(t, "a.yaml", "domain: d\ndescriptors: ["+descriptors+"]")
		wantFault(t, err, "a.yaml:2: ")
		wantFault(t, err, fault)
	}
	for text, fault := range map[string]string{"domain:\u00A0d\ndescriptors: []": "line 1 has a no-break space", "": "rate limit file is empty", "descriptors: []": "domain is required", "domain: a\n---\ndomain: b": "second YAML document"} {
		_, err := loadEnvoy(t, "a.yaml", text)
		wantFault(t, err, fault)
	}
	_, err := loadEnvoy(t, "a.txt", "")
	wantFault(t, err, "has no .yaml file")
}

func FuzzEnvoyFile(f *testing.F) {
	f.Add(fileText(f, repository+"/examples/envoy/rules/edge.yaml"))
	f.Add("domain: d\ndescriptors: [&a {key: k, quota_mode: true, metadata: {a: b}, rate_limit: {unit: day, requests_per_unit: 010}}, {key: j, descriptors: [*a]}]")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := loadEnvoy(t, "a.yaml", text)
		if err != nil {
			return
		}
		seen := map[string]bool{}
		for _, l := range p.Limits {
			if !isName(l.Name) || l.Rule == nil || seen[l.Name] || seen[l.Identity] {
				t.Fatalf("%+v", l)
			}
			seen[l.Name], seen[l.Identity] = true, true
		}
	})
}
