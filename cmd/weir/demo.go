package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/server"
)

const demoPolicy = `attributes:
  tenant: {header: X-Tenant, trust: client}
limits:
  calls:       {per: [tenant], bucket: {rate: 10/s, burst: 100}, on_failure: closed}
  searches:    {per: [tenant], window: {limit: 2, period: 30s}, on_failure: closed}
  server-time: {per: [tenant], unit: time, bucket: {rate: 50ms/s, burst: 1s}, on_failure: open}
routes:
  - {match: GET /search, limits: [searches]}
  - {match: GET /report, limits: [server-time]}
  - {match: /, limits: [calls]}
`

const demoGuide = `Weir is serving a sample API at %[1]s, on this policy:

%[2]s
Try these in another terminal.

# 200, with what is left in the headers
curl -si -H 'X-Tenant: acme' '%[1]s/hello'

# 429 by count: the third search in 30 seconds is refused
curl -si -H 'X-Tenant: acme' '%[1]s/search?try=[1-3]'

# 429 by time: one slow report spends the tenant's server time, and the next is refused
curl -si -H 'X-Tenant: acme' '%[1]s/report?try=[1-2]'

Another X-Tenant has its own allowance. Ctrl-C stops the demo.
`

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "demo", Short: "Run a sample API behind a gateway, with nothing to set up", Args: cobra.NoArgs}
	listen := cmd.Flags().String("listen", "", "the `address` to serve on (default 127.0.0.1:8080, or a free port if that is taken)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer api.Close()
		go func() { _ = http.Serve(api, sampleAPI()) }() // until api is closed

		log, _ := newLogger("text", "warn")
		start := func(addr string) (*server.Server, error) {
			return server.New(server.Options{Gate: gate.Options{Logger: log}, Load: func() (*policy.Policy, error) {
				return policy.Parse(fmt.Appendf(nil, "listen: %q\nupstream: http://%s\n%s", addr, api.Addr(), demoPolicy), "demo")
			}})
		}
		s, err := start(cmp.Or(*listen, "127.0.0.1:8080"))
		if errors.Is(err, syscall.EADDRINUSE) && *listen == "" {
			s, err = start("127.0.0.1:0")
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), demoGuide, s.URL(), demoPolicy)
		return s.Run(cmd.Context())
	}
	return cmd
}

func sampleAPI() http.Handler {
	answer := func(work time.Duration, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(work)
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body+"\n")
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", answer(0, `{"try":["/hello","/search","/report"]}`))
	mux.Handle("GET /hello", answer(0, `{"hello":"world"}`))
	mux.Handle("GET /search", answer(0, `{"results":["weir","sluice","spillway"]}`))
	mux.Handle("GET /report", answer(1200*time.Millisecond, `{"rows":48000}`))
	return mux
}
