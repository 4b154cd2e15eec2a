package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/client"
	"github.com/weir/weir/internal/retry"
)

func callerCommands() []*cobra.Command {
	return []*cobra.Command{callCommand(), egressCommand(), drillCommand(), scheduleCommand()}
}

// A refusedForNow is a call that may succeed later. Its exit code is EX_TEMPFAIL.
type refusedForNow struct{ error }

func (refusedForNow) ExitCode() int { return 75 }

func callCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call [flags] URL",
		Short: "Make one request, waiting and retrying as the API asks",
		Long: `Make one request, waiting and retrying as the API asks. The body goes to standard
output and waits to standard error. The exit code is 0 for a 2xx, 75 for a
refusal that may pass later, and 1 for anything else.`,
		Example: `  weir call https://api.example.com/v1/items
  weir call -H @auth.txt -H 'Idempotency-Key: order-17' -d @order.json https://api.example.com/v1/orders`,
		Args: withUsage(cobra.ExactArgs(1)),
	}
	flags, options := cmd.Flags(), transportFlags(cmd)
	method := flags.StringP("request", "X", "", "the `method` (default GET, or POST with --data)")
	addBody := dataFlag(cmd)
	include := flags.BoolP("include", "i", false, "print the status and headers before the body")
	follow := flags.Bool("follow", false, "follow the run that a 202 announces, and print its final status")
	var timeout time.Duration
	durationFlag(cmd, &timeout, "timeout", "give up after this long in all (default none)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		u, err := parseAPI(args[0])
		if err != nil {
			return err
		}
		transport, header, err := options()
		if err != nil {
			return err
		}
		transport.OnWait = func(w client.Wait) { cmd.PrintErrln(w) }
		req, err := http.NewRequestWithContext(cmd.Context(), strings.ToUpper(*method), u.String(), nil)
		if err != nil {
			return err
		}
		req.Header, req.Host = header, cmp.Or(header.Get("Host"), req.Host)
		if flags.Changed("data") {
			req.Method = cmp.Or(strings.ToUpper(*method), http.MethodPost)
		}
		if err := addBody(req); err != nil {
			return err
		}
		api := &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: keepCookiesHome}
		started := time.Now()
		resp, err := api.Do(req)
		if err != nil {
			return fmt.Errorf("calling %s: %w", u.Host, errors.Unwrap(err)) // without the URL, which may hold a key
		}
		defer resp.Body.Close()
		if *follow && resp.StatusCode == http.StatusAccepted {
			return followRun(cmd, api, resp, started)
		}
		return printResponse(cmd, resp, *include, !retry.Idempotent(req.Method) && header.Get("Idempotency-Key") == "")
	}
	return cmd
}

// dataFlag adds --data. The function that it returns gives a request that body, if there is one.
func dataFlag(cmd *cobra.Command) func(*http.Request) error {
	data := cmd.Flags().StringArrayP("data", "d", nil, "the `body`: text, @FILE, or @- for standard input")
	return func(req *http.Request) error {
		switch {
		case len(*data) > 1: // curl would join them
			return errors.New("give --data once, with the whole body, such as -d 'a=1&b=2'")
		case len(*data) == 0 || (*data)[0] == "":
			return nil
		}
		return setBody(req, (*data)[0], cmd.InOrStdin())
	}
}

// setBody gives req the body that --data names, and a Content-Type if it has none.
func setBody(req *http.Request, data string, stdin io.Reader) error {
	body := io.NopCloser(stdin)
	path, isFile := strings.CutPrefix(data, "@")
	switch {
	case !isFile:
		req.ContentLength = int64(len(data))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(data)), nil }
		body, _ = req.GetBody()
	case path != "-":
		info, err := os.Stat(path)
		if err == nil {
			body, err = os.Open(path)
		}
		if err != nil {
			return fmt.Errorf("--data: %w", err)
		}
		if info.Mode().IsRegular() { // a pipe cannot be read twice
			req.ContentLength = info.Size()
			req.GetBody = func() (io.ReadCloser, error) { return os.Open(path) }
		}
	}
	buffered := bufio.NewReader(body)
	if _, err := buffered.Peek(1); err != nil {
		if req.GetBody = nil; errors.Is(err, io.EOF) {
			return body.Close()
		}
		return fmt.Errorf("--data: %w", err)
	}
	start, _ := buffered.Peek(buffered.Buffered())
	if text := strings.TrimLeft(string(start), "\ufeff \t\r\n"); req.Header.Get("Content-Type") == "" {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		if strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
			req.Header.Set("Content-Type", "application/json")
		}
	}
	req.Body = struct {
		io.Reader
		io.Closer
	}{buffered, body}
	return nil
}

// keepCookiesHome takes off the one credential that the transport leaves to net/http, which would send it to subdomains and other ports.
func keepCookiesHome(req *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("stopped after 10 redirects")
	}
	if req.URL.Host != via[0].URL.Host {
		req.Header.Del("Cookie")
	}
	return nil
}

// printResponse prints the answer, and returns what the exit code should say of it. unsafe means that calling again could repeat an effect.
func printResponse(cmd *cobra.Command, resp *http.Response, include, unsafe bool) error {
	out, refusal := cmd.OutOrStdout(), client.Inspect(resp)
	if include {
		fmt.Fprintf(out, "%s %s\r\n", resp.Proto, resp.Status)
		_ = resp.Header.Write(out)
		fmt.Fprint(out, "\r\n")
	}
	_, err := io.Copy(out, resp.Body)
	switch {
	case err != nil:
		return fmt.Errorf("the response was cut short: %w", err)
	case refusal == nil && resp.StatusCode/100 == 2:
		return nil
	case refusal == nil:
		return fmt.Errorf("status %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	case refusal.Partial:
		return fmt.Errorf("part of the batch was refused: %v", refusal)
	case refusal.Kind == client.Final:
		return fmt.Errorf("refused: %v", refusal)
	case !refusal.NeverRan && unsafe:
		return fmt.Errorf("refused: %v; it may have run, and was given no Idempotency-Key", refusal)
	case refusal.Wait > 0:
		return refusedForNow{fmt.Errorf("refused: %v; try again in %v", refusal, refusal.Wait)}
	}
	return refusedForNow{fmt.Errorf("refused: %v", refusal)}
}

func followRun(cmd *cobra.Command, api *http.Client, resp *http.Response, started time.Time) error {
	var seen bytes.Buffer
	body := resp.Body
	resp.Body = io.NopCloser(io.TeeReader(body, &seen))
	run, err := client.Accepted(api, resp)
	if err != nil { // the work was accepted all the same, and the body may be the only trace of it
		_, cut := io.Copy(cmd.OutOrStdout(), io.MultiReader(&seen, body))
		return errors.Join(err, cut)
	}
	body.Close()
	ctx := cmd.Context()
	if api.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, started.Add(api.Timeout))
		defer cancel()
	}
	status, err := run.Wait(ctx, func(e client.Event) { cmd.PrintErrf("event %q %q\n", e.ID, e.Type) })
	if err != nil {
		at, _ := url.Parse(run.URL) // Accepted made it of a URL. The rest of it may hold a key
		return fmt.Errorf("the run at %s may still be going: %w", at.EscapedPath(), err)
	}
	if _, err := cmd.OutOrStdout().Write(status.JSON); err != nil || status.State == "completed" {
		return err
	}
	return fmt.Errorf("the run ended as %s %q", status.State, status.Code)
}
