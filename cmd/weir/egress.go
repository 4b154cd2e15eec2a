package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/weir/weir/client"
	"github.com/weir/weir/internal/egress"
	"github.com/weir/weir/internal/logs"
)

const egressTokenVariable = "WEIR_EGRESS_TOKEN"

func egressCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "egress --upstream URL",
		Short: "Share one paced, retrying way to an API among local programs",
		Long: `Share one paced, retrying way to an API among local programs, which use the
listening address as the API's base URL.

If ` + egressTokenVariable + ` is set, programs must send it as their API key, or in
` + egress.TokenHeader + `. It must be set if egress holds headers for them, or a password or a
query in its URL, or listens beyond loopback.`,
		Example: "  weir egress --listen 127.0.0.1:8090 --upstream https://api.example.com",
		Args:    cobra.NoArgs,
	}
	flags, options := cmd.Flags(), transportFlags(cmd)
	listen := flags.String("listen", "127.0.0.1:8090", "the `address` to listen on")
	upstream := flags.String("upstream", "", "the API's base `URL`")
	maxBody := flags.String("max-body", "32MiB", "the `size` up to which a request body is kept for retries; a larger one is sent once")
	callers := flags.StringArray("caller-header", nil, "the `name` of a header that tells apart callers whose limits are separate")
	cert := flags.String("tls-cert", "", "serve HTTPS with the certificate in this PEM `file`")
	key := flags.String("tls-key", "", "the PEM `file` of that certificate's key")
	plaintext := flags.Bool("plaintext", false, "listen beyond loopback with no TLS, on a network that is private")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	_ = cmd.MarkFlagRequired("upstream")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, err := parseAPI(*upstream)
		if err != nil {
			return fmt.Errorf("--upstream: %w", err)
		}
		size, err := humanize.ParseBytes(*maxBody)
		if err != nil || size > 1<<30 {
			return fmt.Errorf("--max-body %q must be a size such as 8MiB, of at most 1GiB", *maxBody)
		}
		transport, header, err := options()
		if err != nil {
			return err
		}
		token := os.Getenv(egressTokenVariable)
		switch open := !egress.Loopback(*listen); {
		case open && token == "":
			return fmt.Errorf("--listen %s is beyond loopback, where anyone could call the API through it: use 127.0.0.1:PORT, or set %s", *listen, egressTokenVariable)
		case open && *cert == "" && !*plaintext:
			return fmt.Errorf("--listen %s is beyond loopback, where credentials would travel in the clear: give --tls-cert and --tls-key, or --plaintext on a private network", *listen)
		case token == "" && (len(header) > 0 || api.User != nil || api.RawQuery != ""):
			return fmt.Errorf("every user of this machine could call the API with the headers, password or query that egress holds: set %s, and give it to your programs as their API key", egressTokenVariable)
		}
		logger, spool := logs.Spooled(cmd.ErrOrStderr(), func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, nil) })
		defer spool.Close()
		transport.OnWait = func(w client.Wait) {
			if w.Attempt > 0 && (w.Refusal != nil || w.Err != nil) {
				logger.Info("retrying", "method", w.Request.Method, "why", w.String())
			}
		}
		if len(*callers) > 0 {
			transport.Caller = func(r *http.Request) string {
				var values []string
				for _, name := range *callers {
					values = append(values, r.Header.Get(name))
				}
				return strings.Join(values, "\n")
			}
		}
		listener, scheme, err := listenWith(*listen, *cert, *key)
		if err != nil {
			return err
		}
		logger.Info("listening", "listener", "egress", "url", scheme+listener.Addr().String(), "upstream", api.Host)
		defer runtime.KeepAlive(ballast())
		return serveLocally(cmd.Context(), listener, egress.New(egress.Options{
			Upstream: api, Transport: transport, Header: header, Token: token, MaxBody: int64(size), Logger: logger,
		}))
	}
	return cmd
}

// listenWith listens with TLS if it is given a certificate, and also returns how its URL begins.
func listenWith(addr, cert, key string) (net.Listener, string, error) {
	if cert == "" {
		listener, err := net.Listen("tcp", addr)
		return listener, "http://", err
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	listener, err := tls.Listen("tcp", addr, &tls.Config{Certificates: []tls.Certificate{pair}})
	return listener, "https://", err
}

// serveLocally serves until ctx ends, and then gives open calls ten seconds.
func serveLocally(ctx context.Context, listener net.Listener, h http.Handler) error {
	server := &http.Server{Handler: h, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := server.Shutdown(drain); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
