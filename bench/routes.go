package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/internal/policy"
)

func init() { rows["routes"] = routesRow }

// routesRow matches requests against 10 routes and against 10,000. Both take
// the same number of different requests, spread evenly over their routes.
func routesRow(r *run) {
	for _, shape := range []struct{ name, pattern, query, target string }{
		{"path", "GET /v1/r%05d/{id}", "", "/v1/r%05d/42"},
		{"host", "h%05d.example.com/", "", "http://h%05d.example.com/v1/items"},
		{"query value", "/cmd", "{cmd: c%05d}", "/cmd?cmd=c%05d&id=42"},
	} {
		requests := func(routes int) (all [10]*http.Request) {
			for i := range all {
				all[i] = httptest.NewRequest(http.MethodGet, fmt.Sprintf(shape.target, (i+1)*routes/len(all)-1), nil)
			}
			return all
		}
		timed := func(name string, routes int, matches func(*http.Request) bool) contender {
			all := requests(routes)
			return contender{name: name, measure: func() float64 {
				return r.nanosPerOp(func(n int) {
					for i := range n {
						if !matches(all[i%len(all)]) {
							r.Fatalf("%s did not match %s", name, all[i%len(all)].URL)
						}
					}
				})
			}}
		}
		weir := func(routes int) contender {
			line := `- {limits: [], match: "` + shape.pattern + `"}` + "\n"
			if shape.query != "" {
				line = strings.Replace(line, "}", ", query: "+shape.query+"}", 1)
			}
			text := []byte("routes:\n")
			for i := range routes {
				text = fmt.Appendf(text, line, i)
			}
			p, err := policy.Parse(text, "routes.yaml")
			r.check(err)
			return timed(fmt.Sprintf("weir, %d routes", routes), routes, func(req *http.Request) bool {
				_, refusal := p.Match(req)
				return refusal == nil
			})
		}
		others := []contender{weir(10)}
		if shape.query == "" {
			mux := http.NewServeMux()
			for i := range 10000 {
				mux.Handle(fmt.Sprintf(shape.pattern, i), http.NotFoundHandler())
			}
			others = append(others, timed("http.ServeMux, 10000 routes", 10000, func(req *http.Request) bool {
				_, pattern := mux.Handler(req)
				return pattern != ""
			}))
		}
		medians := r.compare("matching routes that differ by "+shape.name, nanoseconds, weir(10000), others...)
		r.atMost("10,000 routes against 10", medians[0]/medians[1], 1.5, "times the cost")
	}
}
