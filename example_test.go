package weir_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/weir/weir"
)

func ExampleGate_Handler() {
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	tenantOf := func(*http.Request) string { return "acme" } // your own authentication

	policy, err := weir.NewPolicy(
		weir.Limit{Name: "calls", Per: []string{"tenant"}, Rate: "60/1m", Burst: "2", OnFailure: weir.Closed},
		weir.Limit{Name: "time", Per: []string{"tenant"}, Unit: "time", Rate: "1000ms/s", Burst: "1m", OnFailure: weir.Open},
	)
	if err != nil {
		log.Fatal(err)
	}
	gate, err := weir.New(policy, weir.WithAttribute("tenant", tenantOf))
	if err != nil {
		log.Fatal(err)
	}
	defer gate.Close()
	handler := gate.Handler(api)

	fmt.Println(get(handler), get(handler), get(handler))
	// Output: 200 200 429
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func gateFor(limits ...weir.Limit) *weir.Gate { return must(weir.New(must(weir.NewPolicy(limits...)))) }

func get(handler http.Handler) (status int) {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Code
}

func ExampleGate_Limiter() {
	ctx, gate := context.Background(), gateFor(weir.Limit{Name: "emails", Per: []string{"user"}, Window: "2/1h", OnFailure: weir.Closed})
	defer gate.Close()

	emails, err := gate.Limiter("emails")
	if err != nil {
		panic(err)
	}
	for range 3 {
		result := emails.Allow(ctx, "user-17")
		fmt.Println(result.Allowed, result.Remaining)
	}
	// Output:
	// true 1
	// true 0
	// false 0
}

func ExampleGate_Admit() {
	ctx, gate := context.Background(), gateFor(weir.Limit{Name: "pages", Per: []string{"tenant"}, Unit: "pages", Hold: "5", Window: "100/1d", OnFailure: weir.Closed})
	defer gate.Close()
	render := func() int64 { return 95 }

	job := func() error {
		decision, err := gate.Admit(ctx, weir.Work{
			Limits:     []string{"pages"},
			Attributes: map[string]string{"tenant": "acme"},
			Holds:      map[string]int64{"pages": 10},
		})
		if err != nil {
			return err
		}
		if !decision.Admitted {
			return fmt.Errorf("%s by %s", decision.Code, decision.Limit)
		}
		defer decision.Done()
		decision.ReportCost("pages", render())
		return nil
	}
	fmt.Println(job())
	fmt.Println(job())
	// Output:
	// <nil>
	// rate_limited by pages
}

func ExampleReportCost() {
	gate := gateFor(weir.Limit{Name: "tokens", Per: []string{"ip"}, Unit: "tokens", Hold: "200", Window: "1000/1d", OnFailure: weir.Closed})
	defer gate.Close()

	handler := gate.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		weir.ReportCost(r.Context(), "tokens", 450)
	}))
	fmt.Println(get(handler), get(handler), get(handler))
	// Output: 200 200 429
}

func ExampleCallerOf() {
	get(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if caller, ok := weir.CallerOf(r.Context()); ok {
			fmt.Println("hello,", caller.User, "of", caller.Tenant)
		} else {
			fmt.Println("no credential was checked")
		}
	}))
	// Output: no credential was checked
}

func ExampleGate_Reload() {
	limit := weir.Limit{Name: "calls", Per: []string{"user"}, Window: "10/1h", OnFailure: weir.Closed}
	ctx, gate := context.Background(), gateFor(limit)
	defer gate.Close()
	calls := must(gate.Limiter("calls"))
	fmt.Println(calls.Allow(ctx, "ann").Remaining)

	limit.Window = "100/1h"
	if err := gate.Reload(must(weir.NewPolicy(limit))); err != nil {
		log.Print("the old policy stays: ", err)
	}
	fmt.Println(calls.Allow(ctx, "ann").Remaining)
	// Output:
	// 9
	// 98
}

func ExampleGate_Saturation() {
	gate := must(weir.New(must(weir.ParsePolicy([]byte("capacity: {concurrency: 8}\nroutes: [{match: /, limits: []}]")))))
	defer gate.Close()
	fmt.Println("add a node:", gate.Saturation() > 0.8)
	// Output: add a node: false
}

func ExampleWithSavedCounters() {
	dir := must(os.MkdirTemp("", "weir"))
	defer os.RemoveAll(dir)
	policy := must(weir.ParsePolicy(fmt.Appendf(nil, `
data_dir: %q
attributes: {user: {app: true}}
limits: {exports: {per: [user], window: {limit: 5, period: 30d}, on_failure: closed}}
routes: [{match: /, limits: []}]`, dir)))

	for range 2 { // each is a run of the program
		gate := must(weir.New(policy, weir.WithSavedCounters(), weir.WithLogger(slog.Default().With("part", "weir"))))
		fmt.Println(must(gate.Limiter("exports")).Allow(context.Background(), "ann").Remaining)
		if err := gate.Close(); err != nil {
			log.Print(err)
		}
	}
	// Output:
	// 4
	// 3
}

func ExampleLoadPolicy() {
	gate := must(weir.New(must(weir.LoadPolicy("examples/quickstart.yaml"))))
	defer gate.Close()
	fmt.Println(get(gate.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))))
	// Output: 200
}

func ExampleParsePolicy() {
	_, err := weir.ParsePolicy([]byte("routes: [{match: /, limits: [calls]}]"))
	fmt.Println(err != nil)
	// Output: true
}
