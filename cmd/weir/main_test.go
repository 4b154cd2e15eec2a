package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

// run returns what a command prints, with its error last. One that serves is stopped.
func run(t *testing.T, args ...string) (output string, failed bool) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
	defer stop()
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(io.Discard)
	if err := root.ExecuteContext(ctx); err != nil {
		return out.String() + err.Error(), true
	}
	return out.String(), false
}

// inFolder moves the test to a new folder that has these files.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMissingArgumentsGetTheUsage(t *testing.T) {
	for args, want := range map[string]string{
		"explain GET":    "usage: weir explain METHOD URL",
		"keys show":      "usage: weir keys show ID",
		"override block": "usage: weir override block LIMIT ATTRIBUTE=VALUE...",
	} {
		if out, failed := run(t, strings.Fields(args)...); !failed || !strings.Contains(out, want) {
			t.Errorf("weir %s: %s", args, out)
		}
	}
}

func TestEgressNeedsItsTokenToHoldAKeyInAQuery(t *testing.T) {
	t.Setenv(egressTokenVariable, "")
	api := httptest.NewServer(http.NotFoundHandler())
	defer api.Close()
	out, failed := run(t, "egress", "--listen", "127.0.0.1:0", "--upstream", api.URL+"/?key=hunter2")
	if !failed || !strings.Contains(out, egressTokenVariable) || strings.Contains(out, "hunter2") {
		t.Errorf("failed %v: %s", failed, out)
	}
}

func TestAReportReplacesOnlyAPage(t *testing.T) {
	const line = `192.0.2.1 - - [02/Jan/2027:16:00:00 +0000] "GET / HTTP/1.1" 200 12` + "\n"
	inFolder(t, map[string]string{"weir.yaml": "routes: [{match: /, limits: []}]", "a.log": line, "b.log": line, "empty": ""})
	out, failed := run(t, "simulate", "--html", "a.log", "b.log") // as --html *.log gives
	if kept, _ := os.ReadFile("a.log"); !failed || string(kept) != line {
		t.Errorf("the log now begins %.20q: %s", kept, out)
	}
	for _, name := range []string{"report", "report", "empty"} {
		out, failed := run(t, "simulate", "--html", name, "b.log")
		if page, _ := os.ReadFile(name); failed || !strings.Contains(string(page), "<html") {
			t.Errorf("%s: %s", name, out)
		}
	}
}

func TestExplainReadsFilesAsCallDoes(t *testing.T) {
	inFolder(t, map[string]string{"body.json": `{"username":"ann"}`, "headers.txt": "X-Tenant: acme\r\n", "weir.yaml": `
attributes: {account: {json: username}, tenant: {header: X-Tenant, trust: client}}
limits: {login: {per: [tenant, account], window: {limit: 1, period: 1m}, on_failure: closed}}
routes: [{match: /, limits: [login]}]`})
	out, failed := run(t, "explain", "POST", "/", "-H", "@headers.txt", "-d", "@body.json")
	if failed || !strings.Contains(out, `tenant="acme"`) || !strings.Contains(out, `account="ann"`) {
		t.Error(out)
	}
}

func TestCallSendsNothingRatherThanPartOfItsData(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the call was sent") }))
	defer api.Close()
	if out, failed := run(t, "call", "-d", "a=1", "-d", "b=2", api.URL); !failed || !strings.Contains(out, "--data once") {
		t.Error(out)
	}
}

func TestARunThatCannotBeFollowedIsNotLost(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/located":
			w.Header().Set("Location", "/runs/run_7?key=hunter2")
			fallthrough
		case "/bare":
			w.WriteHeader(http.StatusAccepted)
			_, _ = io.WriteString(w, `{"job":17}`)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer api.Close()
	for path, want := range map[string]string{"/bare": `{"job":17}`, "/located": "/runs/run_7"} {
		out, failed := run(t, "call", "--follow", "-d", "x", api.URL+path)
		if !failed || !strings.Contains(out, want) || strings.Contains(out, "hunter2") {
			t.Errorf("%s: %s", path, out)
		}
	}
}
