package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/logs"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/sqlstore"
)

func serveCommands() []*cobra.Command { return []*cobra.Command{serveCommand(), demoCommand()} }

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: `Run the gateway on a policy file, or with one limit and no file.

It reloads when the file changes and on SIGHUP. On SIGTERM it lets running calls finish.`,
		Example: `  weir serve -c weir.yaml
  weir serve --upstream http://127.0.0.1:3000 --limit 100/1m`,
		Args: cobra.NoArgs,
	}
	upstream := cmd.Flags().String("upstream", "", "with no policy file, the `URL` of the API")
	limit := cmd.Flags().String("limit", "", "with no policy file, the `rate` for each client address, such as 100/1m")
	host := cmd.Flags().String("upstream-host", "", "with no policy file, `whose` Host the API is sent: caller or upstream (default upstream for https or a domain name, or else caller)")
	listen := cmd.Flags().String("listen", "", "the `address` to serve on, in place of the policy's (default 127.0.0.1:8080)")
	logFormat := cmd.Flags().String("log-format", "text", "text or json")
	logLevel := cmd.Flags().String("log-level", "info", "debug, info, warn or error")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		format, err := logHandler(*logFormat, *logLevel)
		if err != nil {
			return err
		}
		signal.Ignore(syscall.SIGPIPE) // a log's reader that dies must not take the gateway with it
		log, spool := logs.Spooled(os.Stderr, format)
		defer spool.Close()
		if _, err := policy.ParseListen(*listen); err != nil && *listen != "" {
			return fmt.Errorf("--listen %w", err)
		}
		opts := server.Options{Gate: gate.Options{Logger: log, Counters: redisstore.Open, Records: sqlstore.Open, SaveCounters: true}}
		load := func() (*policy.Policy, error) { return oneLimitPolicy(*upstream, *limit, policy.Host(*host)) }
		switch {
		case *upstream == "" && *limit == "" && *host == "":
			opts.File = policyPath(cmd)
			load = func() (*policy.Policy, error) { return policy.Load(opts.File) }
			if _, err := os.Stat(opts.File); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("there is no %s: name a policy with -c, or run without one: weir serve --upstream http://127.0.0.1:3000 --limit 100/1m", opts.File)
			}
		case cmd.Flag("config").Changed:
			return errors.New("--upstream, --upstream-host and --limit are for running without a policy file: drop them, or drop -c")
		}
		opts.Load = func() (*policy.Policy, error) {
			p, err := load()
			if err == nil && *listen != "" {
				p.Listen = *listen
			}
			return p, err
		}

		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		opts.Reloads = hangups
		logging.Disable() // the store logs an outage once, not every dial
		defer runtime.KeepAlive(ballast())
		s, err := server.New(opts)
		if err != nil {
			return err
		}
		return s.Run(cmd.Context())
	}
	return cmd
}

// oneLimitPolicy gives each client address a bucket that holds one period's worth.
func oneLimitPolicy(upstream, limit string, host policy.Host) (*policy.Policy, error) {
	if upstream == "" || limit == "" {
		return nil, errors.New("--upstream and --limit go together, as in: weir serve --upstream http://127.0.0.1:3000 --limit 100/1m")
	}
	api, err := policy.ParseUpstream(upstream)
	if err != nil {
		return nil, fmt.Errorf("--upstream %w", err)
	}
	if host = cmp.Or(host, likelyHost(api)); host != policy.HostOfCaller && host != policy.HostOfUpstream {
		return nil, errors.New("--upstream-host must be caller or upstream")
	}
	if _, err := policy.ParseRate(limit, "requests"); err != nil {
		return nil, fmt.Errorf("--limit %w", err)
	}
	burst, _, _ := strings.Cut(limit, "/")
	type object = map[string]any
	text, err := json.Marshal(object{
		"upstream":      upstream,
		"upstream_host": host,
		// Each API has counters of its own, so that several gateways can start in one folder.
		"namespace": fmt.Sprintf("api-%08x", crc32.ChecksumIEEE([]byte(api.String()))),
		"limits":    object{"calls": object{"per": []string{"ip"}, "bucket": object{"rate": limit, "burst": strings.TrimSpace(burst)}, "on_failure": "closed"}},
		"routes":    []object{{"match": "/", "limits": []string{"calls"}}},
	})
	if err != nil {
		return nil, err
	}
	return policy.Parse(text, "--limit")
}

// likelyHost tells a hosted API, which answers only to its own name, from a local
// one, which builds its links and checks Origin by the name that its caller used.
func likelyHost(api *url.URL) policy.Host {
	if name := api.Hostname(); api.Scheme == "https" || strings.Contains(name, ".") && net.ParseIP(name) == nil {
		return policy.HostOfUpstream
	}
	return policy.HostOfCaller
}

func logHandler(format, level string) (func(io.Writer) slog.Handler, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(level)) != nil {
		return nil, errors.New("--log-level must be debug, info, warn or error")
	}
	switch opts := (&slog.HandlerOptions{Level: least}); format {
	case "text":
		return func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, opts) }, nil
	case "json":
		return func(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, opts) }, nil
	}
	return nil, errors.New("--log-format must be text or json")
}

// ballast spaces out garbage collections, which on a gateway's small heap would
// come hundreds of times a second. It is never touched, so it costs only the
// garbage that it lets gather; a higher GOGC would multiply the counters' memory too.
func ballast() []byte {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	return make([]byte, 24<<20)
}
