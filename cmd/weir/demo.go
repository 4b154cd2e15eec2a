package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/sqlstore"
)

const demoPolicy = `attributes:
  tenant: {header: X-Tenant, trust: client}
limits:
  calls:       {per: [tenant], bucket: {rate: 10/s, burst: 100}, on_failure: closed}
  searches:    {per: [tenant], window: {limit: 2, period: 30s}, on_failure: closed}
  server-time: {per: [tenant], unit: time, bucket: {rate: 50ms/s, burst: 1s}, on_failure: open}
  trial:       {per: [tenant], bucket: {rate: 5/s, burst: 10}, on_failure: open, shadow: true}
capacity: {concurrency: 8, fair_by: tenant}
routes:
  - {match: GET /search, limits: [searches]}
  - {match: GET /report, limits: [server-time]}
  - {match: /, limits: [calls, trial]}
`

const demoGuide = `Weir is serving a sample API at %[1]s, on this policy:

%[2]s
Five sample tenants are calling it, and firehose is overdoing it. Watch them on the dashboard:

    %[3]s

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

		data, err := os.MkdirTemp("", "weir-demo-") // for keys and overrides made on the dashboard
		if err != nil {
			return err
		}
		defer os.RemoveAll(data)

		log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
		var s *server.Server
		usual, free := cmp.Or(*listen, "127.0.0.1:8080"), cmp.Or(*listen, "127.0.0.1:0")
		for _, at := range [][2]string{{usual, "127.0.0.1:9090"}, {usual, "127.0.0.1:0"}, {free, "127.0.0.1:0"}} {
			if at[0] == at[1] && at[1] != "127.0.0.1:0" {
				continue
			}
			s, err = server.New(server.Options{Gate: gate.Options{Logger: log, Records: sqlstore.Open}, Load: func() (*policy.Policy, error) {
				const places = "listen: %q\nadmin: {listen: %q}\ndata_dir: %q\nupstream: http://%s\n%s"
				return policy.Parse(fmt.Appendf(nil, places, at[0], at[1], data, api.Addr(), demoPolicy), "demo")
			}})
			if !errors.Is(err, syscall.EADDRINUSE) {
				break
			}
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), demoGuide, s.URL(), demoPolicy, s.AdminURL())
		go playTenants(cmd.Context(), s.URL())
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
	mux.Handle("GET /export", answer(500*time.Millisecond, `{"files":12}`))
	return mux
}
