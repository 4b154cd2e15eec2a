package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/clock"
)

// A Run is work that goes on at the server after a 202, in Weir's form or
// Praxa's. It is followed by reading only: nothing here posts the work again.
// Keep URL to follow it from another process.
type Run struct {
	// URL is where the run's status is. Its events are at URL/events.
	URL string
	// Header goes with every request. It holds the credentials that started the run.
	Header http.Header
	// Client should have a [Transport], which is what resumes a cut stream. The default has one.
	// Unless it has a CheckRedirect, no redirect is followed to another origin.
	Client *http.Client
}

// A Status is the state of a run.
type Status struct {
	// State is the server's word, such as "running", "completed", "failed" or "cancelled".
	State string
	// Code says why a run failed. If it ends in "outcome_unknown", the work may have been done.
	Code string
	// JSON is the whole status document.
	JSON []byte
}

// Done reports whether the run has ended, well or not.
func (s Status) Done() bool { return Event{Type: "run." + s.State}.terminal() }

var (
	defaultClient = &http.Client{Transport: &Transport{}}
	errNoEnding   = errors.New("the run's events stopped before a terminal one: read its status")
)

// Accepted returns the run that a 202 announces, and closes the body. c may be nil.
// A run at another origin is an error, since following it would send the credentials there.
func Accepted(c *http.Client, resp *http.Response) (*Run, error) {
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusAccepted {
		return nil, fmt.Errorf("no run was accepted: the status is %d, not 202", resp.StatusCode)
	}
	place := resp.Header.Get("Location")
	if place == "" {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, maxPeek))
		place = gjson.GetBytes(body, "links.self").Str
	}
	from := resp.Request.URL
	u, err := from.Parse(place)
	switch {
	case place == "" || err != nil:
		return nil, errors.New("the 202 does not say where its run is: it has no valid Location or links.self")
	case !sameOrigin(u, from):
		return nil, fmt.Errorf("the run is at another origin, %q", u.Scheme+"://"+u.Host)
	}
	header := resp.Request.Header.Clone()
	for name := range header {
		if strings.HasPrefix(name, "Content-") || name == keyHeader || name == "Prefer" || name == "Accept" || name == "Accept-Encoding" {
			delete(header, name)
		}
	}
	if host := resp.Request.Host; host != "" && host != from.Host {
		header.Set("Host", host)
	}
	return &Run{URL: u.String(), Header: header, Client: c}, nil
}

func (r *Run) get(ctx context.Context, suffix, accept, after string) (*http.Response, error) {
	u, err := url.Parse(r.URL)
	if err != nil {
		return nil, errors.New("the run's URL is not valid")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.JoinPath(suffix).String(), nil)
	if err != nil {
		return nil, err
	}
	if r.Header != nil {
		req.Header, req.Host = r.Header.Clone(), cmp.Or(r.Header.Get("Host"), req.Host)
	}
	if req.Header.Set("Accept", accept); after != "" {
		req.Header.Set("Last-Event-ID", after)
	}
	c := *cmp.Or(r.Client, defaultClient)
	if c.CheckRedirect == nil {
		c.CheckRedirect = stayHome
	}
	return c.Do(req)
}

// Status reads the run's state now.
func (r *Run) Status(ctx context.Context) (Status, error) {
	resp, err := r.get(ctx, "", "application/json", "")
	if err != nil {
		return Status{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxEvent+1))
	state := gjson.GetBytes(body, "status").Str
	switch {
	case err != nil:
		return Status{}, fmt.Errorf("reading the run's status: %w", err)
	case len(body) > maxEvent:
		return Status{}, fmt.Errorf("reading the run's status: it is over %d MiB", maxEvent>>20)
	case resp.StatusCode != http.StatusOK || state == "":
		return Status{}, fmt.Errorf("reading the run's status: the answer, a %d, is no status document", resp.StatusCode)
	}
	return Status{state, cmp.Or(gjson.GetBytes(body, "error.code").Str, gjson.GetBytes(body, "failure.code").Str), body}, nil
}

// Events yields the run's events after the one with the given id, or all of them
// for "", with no gap and no repeat. It ends after the terminal event, or an error.
func (r *Run) Events(ctx context.Context, after string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		resp, err := r.get(ctx, "events", eventStream, after)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer resp.Body.Close()
		switch resp.StatusCode {
		case http.StatusOK:
		case http.StatusNoContent:
			return
		default:
			yield(Event{}, fmt.Errorf("reading the run's events: status %d", resp.StatusCode))
			return
		}
		events, last := scanEvents(resp.Body), after
		for events.Scan() {
			e, hasData := parseEvent(events.Bytes(), last)
			if last = e.ID; (hasData || e.Type != "") && (!yield(e, nil) || e.terminal()) {
				return
			}
		}
		yield(Event{}, cmp.Or(events.Err(), errNoEnding))
	}
}

// Wait returns the run's status once it has ended. It passes each event to
// onEvent, which may be nil. When the events cannot be had, it goes by the
// status, and tries them again from where they stopped.
func (r *Run) Wait(ctx context.Context, onEvent func(Event)) (Status, error) {
	pace := Transport{Backoff: time.Second, MaxWait: 30 * time.Second}
	var last string
	for idle := 1; ; idle++ {
		for e, err := range r.Events(ctx, last) {
			if err == nil && e.ID != last {
				last, idle = e.ID, 1
			}
			if err == nil && onEvent != nil {
				onEvent(e)
			}
		}
		status, err := r.Status(ctx)
		if err != nil || status.Done() {
			return status, err
		}
		if err := clock.Sleep(ctx, pace.jittered(idle)); err != nil {
			return status, err
		}
	}
}
