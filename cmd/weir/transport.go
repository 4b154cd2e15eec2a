package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir/client"
)

// transportFlags adds the flags that call and egress share. The function that it returns reads them.
func transportFlags(cmd *cobra.Command) func() (*client.Transport, http.Header, error) {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 256, 256
	t, flags := &client.Transport{Base: base, MaxWait: 10 * time.Minute}, cmd.Flags()
	headers := headerFlag(cmd)
	durationFlag(cmd, &t.MaxWait, "max-wait", "the longest single wait; a refusal that asks for more is returned at once")
	flags.IntVar(&t.MaxAttempts, "max-attempts", 10, "the most attempts of one call")
	durationFlag(cmd, &t.AttemptTimeout, "attempt-timeout", "how long each attempt waits for its response to begin (default none)")
	flags.BoolVar(&t.AddKeys, "add-keys", false, "give each POST and PATCH an Idempotency-Key, and so retry it; only for an API that honours keys")
	preset := flags.String("preset", "", "praxa: wait 60s after a bare {\"error\"} refusal")
	return func() (*client.Transport, http.Header, error) {
		switch {
		case t.MaxAttempts < 1:
			return nil, nil, errors.New("--max-attempts must be at least 1")
		case *preset == "praxa":
			t.BareWait = time.Minute
		case *preset != "":
			return nil, nil, fmt.Errorf("--preset %q: the only preset is praxa", *preset)
		}
		if t.MaxWait == 0 {
			t.MaxWait = -time.Nanosecond
		}
		if flags.Changed("max-attempts") {
			t.MaxFailures = t.MaxAttempts
		}
		header, err := parseHeaders(*headers)
		return t, header, err
	}
}

// headerFlag adds --header, for parseHeaders.
func headerFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArrayP("header", "H", nil, "a `header`, as 'Name: value', or @FILE with one on each line; may be repeated")
}

// parseHeaders reads --header flags. Its errors quote no header, for one may be a secret.
func parseHeaders(args []string) (http.Header, error) {
	header := http.Header{}
	for i, arg := range args {
		path, isFile := strings.CutPrefix(arg, "@")
		lines := []string{arg}
		if isFile {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, fmt.Errorf("--header: %w", err)
			}
			lines = strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n")
		}
		for n, line := range lines {
			name, value, ok := strings.Cut(line, ":")
			name, value = strings.TrimSpace(name), strings.TrimSpace(value)
			switch {
			case ok && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value):
				header.Add(name, value)
			case !isFile:
				return nil, fmt.Errorf("--header number %d must be 'Name: value', on one line", i+1)
			case ok || name != "":
				return nil, fmt.Errorf("%s:%d: a header must be 'Name: value', in UTF-8", path, n+1)
			}
		}
	}
	return header, nil
}

// parseAPI reads an API's URL. Its error does not quote it, for it may hold a key.
func parseAPI(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL must start with http:// or https://, and name a host")
	}
	return u, nil
}
