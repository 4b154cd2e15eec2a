package weir_test

import (
	"context"
	"log/slog"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
)

func TestLimiterSharesCountersWithRoutesAndFollowsReloads(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 2/1h}"), func(r *rig) {
		l, err := r.gate.Limiter("l")
		if err != nil {
			r.Fatal(err)
		}
		r.want(200, "/", "X-Tenant: a")
		r.equal("result", l.Allow(r.Context(), "a"), weir.Result{Allowed: true})
		r.equal("result", l.Allow(r.Context(), "a"), weir.Result{Code: "rate_limited", RetryAfter: 30 * time.Minute})
		r.equal("result for no key", l.Allow(r.Context(), ""), weir.Result{Allowed: true, Remaining: 1})
		r.reload(oneLimit("bucket: {rate: 5/1h}"))
		r.equal("result", l.Allow(r.Context(), "a"), weir.Result{Allowed: true, Remaining: 2})
		if err := r.gate.Reload(parse(r.T, oneLimit("concurrency: {limit: 1}"))); err == nil {
			r.Error("a reload took the limiter's limit away")
		}
	})
}

func TestAllowAllocatesNothing(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 1000000/1h}"), func(r *rig) {
		l, _ := r.gate.Limiter("l")
		r.equal("allocations", testing.AllocsPerRun(100, func() { l.Allow(r.Context(), "a") }), 0.0)
	})
}

func TestWorkIsChargedForItsTimeOnce(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		d, err := r.gate.Admit(r.Context(), weir.Work{Limits: []string{"l", "l"}, Attributes: map[string]string{"ip": "192.0.2.1"}})
		if err != nil || !d.Admitted {
			r.Fatal(d, err)
		}
		time.Sleep(2500 * time.Millisecond)
		r.equal("balance while it runs", r.timeLeft(), 8000)
		d.Done()
		time.Sleep(time.Minute)
		d.Done()
		r.equal("balance", r.timeLeft(), 7500)
	})
}

func TestWorkThatDoesNotFitThePolicyIsAnError(t *testing.T) {
	withRig(t, stillBudget, func(r *rig) {
		for want, w := range map[string]weir.Work{
			"names no limit":           {},
			`limit "x" is not`:         {Limits: []string{"x"}},
			`attribute "colour" is no`: {Limits: []string{"l"}, Attributes: map[string]string{"colour": "red"}},
			"counted by tenant":        {Limits: []string{"l"}},
			`has the unit "coins"`:     {Limits: []string{"l"}, Attributes: map[string]string{"tenant": "a"}, Holds: map[string]int64{"coins": 1}},
		} {
			if _, err := r.gate.Admit(r.Context(), w); err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestHeaderFromAnUntrustedPeerIsIgnoredAndHidden(t *testing.T) {
	withRig(t, "trusted_proxies: [10.0.0.0/8]\n"+strings.Replace(oneLimit("bucket: {rate: 1/1h}"), "X-Tenant, trust: client", "X-Tenant", 1), func(r *rig) {
		r.reply = func(_ http.ResponseWriter, req *http.Request) { r.equal("X-Tenant", req.Header.Get("X-Tenant"), "") }
		req := request("/", "X-Tenant: a")
		r.equal("status", r.send(req).Code, 200)
		r.equal("the caller's own request", req.Header.Get("X-Tenant"), "a")
		r.want(429, "/", "X-Tenant: b")
	})
}

func TestOptionsThatDoNotFitThePolicyAreErrors(t *testing.T) {
	if _, err := weir.New(parse(t, perAddress), weir.WithAttribute("tenant", nil)); err == nil {
		t.Error("an undeclared attribute was accepted")
	}
	if _, err := weir.New(parse(t, "counters: redis://127.0.0.1:1\n"+perAddress)); err == nil || !strings.Contains(err.Error(), "WithCounters") {
		t.Errorf("shared counters with no store gave %v", err)
	}
}

func TestReloadCannotHandAnAttributeOfTheProgramToTheCaller(t *testing.T) {
	withRig(t, "attributes: {tenant: {app: true}}\nroutes: [{match: /, limits: []}]", func(r *rig) {
		if err := r.gate.Reload(parse(r.T, oneLimit("bucket: {rate: 1/1h}"))); err == nil || !strings.Contains(err.Error(), "WithAttribute") {
			r.Errorf("a tenant from a header gave %v", err)
		}
	}, weir.WithAttribute("tenant", func(*http.Request) string { return "acme" }))
}

func TestWarningsAreLoggedExceptForALimitThatOnlyTheProgramPays(t *testing.T) {
	var log strings.Builder
	p := parse(t, `
client_ip_header: X-Real-IP
limits: {emails: {per: [ip], window: {limit: 1, period: 1h}, on_failure: open}}
routes: [{match: /, limits: []}]`)
	gate, err := weir.New(p, weir.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	if err := gate.Reload(p); err != nil || strings.Count(log.String(), "trusted_proxies") != 2 || strings.Contains(log.String(), "emails") {
		t.Errorf("the reload gave %v, and the log is %q", err, log.String())
	}
}

func TestSavedCountersOutliveTheGateAndHaveOneOwner(t *testing.T) {
	p := parse(t, "data_dir: "+t.TempDir()+"\n"+perAddress)
	for i, want := range []bool{true, true, false} {
		gate, err := weir.New(p, weir.WithSavedCounters())
		if err != nil {
			t.Fatal(err)
		}
		if l, _ := gate.Limiter("l"); l.Allow(t.Context(), "a").Allowed != want {
			t.Errorf("start %d: allowed is not %v", i, want)
		}
		if _, err := weir.New(p, weir.WithSavedCounters()); err == nil || !strings.Contains(err.Error(), "another Weir") {
			t.Errorf("a second owner got %v", err)
		}
		if err := gate.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPackageLinksNoDriver(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	if heavy := regexp.MustCompile(`(?m)^.*(redis|sqlite|pgx|grpc|prometheus|database/sql$).*$`).FindAllString(string(deps), 3); heavy != nil {
		t.Errorf("package weir imports %v", heavy)
	}
}

func TestReportedCostReachesEveryLimitInItsUnit(t *testing.T) {
	for name, c := range map[string]struct {
		cost, unit string
		nested     bool
	}{
		"over a fixed cost":    {"5", "tokens", false},
		"in other letter case": {"openai", "Tokens", false},
		"through another gate": {"openai", "tokens", true},
	} {
		withRig(t, tokenBudget(c.cost), func(r *rig) {
			if c.nested {
				inner, err := weir.New(parse(r.T, stillBudget))
				if err != nil {
					r.Fatal(err)
				}
				defer inner.Close()
				r.handler = r.gate.Handler(inner.Handler(http.HandlerFunc(r.serve)))
			}
			r.reply = func(_ http.ResponseWriter, req *http.Request) { weir.ReportCost(req.Context(), c.unit, 150) }
			r.want(200, "/")
			r.equal(name, r.tokensLeft(), int64(850))
		})
	}
}

func TestWorkNamesUnitsInAnyLetterCase(t *testing.T) {
	withRig(t, tokenBudget("openai"), func(r *rig) {
		d, err := r.gate.Admit(r.Context(), weir.Work{Limits: []string{"l"}, Holds: map[string]int64{"Tokens": 10}})
		if err != nil {
			r.Fatal(err)
		}
		r.equal("while held", r.tokensLeft(), int64(990))
		d.ReportCost("TOKENS", 25)
		d.Done()
		r.equal("once settled", r.tokensLeft(), int64(975))
	})
}

func TestAttributeFromTheProgramIsReadOrItsLackIsLogged(t *testing.T) {
	var log strings.Builder
	gate, err := weir.New(parse(t, `
attributes: {Tenant: {app: true}, plan: {app: true}}
limits: {l: {per: [Tenant, plan], bucket: {rate: 1/1h}, on_failure: open}}
routes: [{match: /, limits: [l]}]`),
		weir.WithAttribute("Tenant", func(req *http.Request) string { return req.URL.Path }),
		weir.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	r := &rig{T: t, handler: gate.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
	r.want(200, "/a")
	r.want(200, "/b")
	if got := log.String(); strings.Count(got, "WithAttribute") != 1 || !strings.Contains(got, "attribute=plan") {
		t.Errorf("the log is %q", got)
	}
}

func TestEmptyKeyFollowsOnMissing(t *testing.T) {
	for choice, want := range map[string][2]string{"ip": {"", "rate_limited"}, "skip": {"", ""}, "refuse": {"invalid_request", "invalid_request"}} {
		withRig(t, oneLimit("bucket: {rate: 1/1h}, on_missing: "+choice), func(r *rig) {
			l, err := r.gate.Limiter("l")
			if err != nil {
				r.Fatal(err)
			}
			r.equal(choice, [2]string{l.Allow(r.Context(), "").Code, l.Allow(r.Context(), "").Code}, want)
		})
	}
}

func TestWriterTellsOlderFrameworksOfAHangUp(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 1/s}"), func(r *rig) {
		start := time.Now()
		r.reply = func(w http.ResponseWriter, _ *http.Request) {
			notifier, ok := w.(interface{ CloseNotify() <-chan bool })
			if !ok {
				r.Fatal("the writer has no CloseNotify")
			}
			<-notifier.CloseNotify()
		}
		leaving, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		r.send(request("/").WithContext(leaving))
		r.equal("the wait", time.Since(start), time.Minute)
	})
}

func TestTimeoutIsNotSentWithTheLengthOfTheReplyItReplaces(t *testing.T) {
	withRig(t, "routes: [{match: /, limits: [], timeout: 1s}]", func(r *rig) {
		r.reply = func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Content-Length", "2")
			<-req.Context().Done()
		}
		r.has(r.want(504, "/"), "Content-Length:")
	})
}
