package weir_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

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

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

func gateFor(limits ...weir.Limit) *weir.Gate {
	policy, err := weir.NewPolicy(limits...)
	if err != nil {
		log.Fatal(err)
	}
	gate, err := weir.New(policy)
	if err != nil {
		log.Fatal(err)
	}
	return gate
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

func ExampleLoadPolicy() {
	_, err := weir.LoadPolicy("examples/quickstart.yaml")
	fmt.Println(err)
	// Output: <nil>
}

func ExampleParsePolicy() {
	_, err := weir.ParsePolicy([]byte("routes: [{match: /, limits: [calls]}]"))
	fmt.Println(err != nil)
	// Output: true
}
