package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

const (
	largestBody = 1 << 20
	defaultPage = 100
	// patience bounds one request's wait for the database.
	patience = 15 * time.Second
)

// A Node is the running gateway that an API belongs to.
type Node struct {
	Policy  func() *policy.Policy
	Records func(create bool) (records.Store, error)
	// Sync waits until the node obeys every change that has been committed.
	Sync   func(context.Context) error
	Logger *slog.Logger
	// Capacity reads the state of its queues.
	Capacity func() any
}

// An API is everything on the admin listener but the probes, behind one guard.
type API struct {
	node Node
	mux  *http.ServeMux
	door access.Door
	// patterns are those given to Handle.
	patterns []string
}

// An Endpoint returns what to send as JSON. A [Problem] is shown to the caller;
// any other error is logged, and answered with 503.
type Endpoint func(o *Operator, r *http.Request) (any, error)

// New returns the API of a node.
func New(node Node) *API {
	a := &API{node: node, mux: http.NewServeMux()}
	a.addEndpoints()
	return a
}

// Mount puts any handler behind the guard. Call it before serving.
func (a *API) Mount(pattern string, h http.Handler) { a.mux.Handle(pattern, h) }

// Handle adds a JSON endpoint, which openapi.yaml must describe. Call it before serving.
func (a *API) Handle(pattern string, status int, endpoint Endpoint) {
	a.patterns = append(a.patterns, pattern)
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		r = r.WithContext(ctx)
		r.Body = http.MaxBytesReader(w, r.Body, largestBody)
		o := &Operator{Policy: a.node.Policy(), Records: a.node.Records}
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		claimed := r.Header.Get("Weir-Actor")
		o.Actor = strings.TrimSpace("api " + peer + " " + claimed)
		var answer any
		err := o.checkText("Weir-Actor", claimed, longestName)
		if err == nil {
			answer, err = endpoint(o, r)
		}
		if err != nil {
			a.fail(w, err)
			return
		}
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			_ = a.node.Sync(ctx) // the change is committed, and a later round will bring it
		}
		writeJSON(w, status, "application/json", answer)
	})
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range privateHeaders {
		w.Header().Set(name, value)
	}
	if err := a.guard(r); err != nil {
		a.fail(w, err)
		return
	}
	a.mux.ServeHTTP(w, r)
}

func (a *API) fail(w http.ResponseWriter, err error) {
	p, ok := errors.AsType[*Problem](err)
	if !ok {
		a.node.Logger.Error("admin: the records failed", "error", err)
		p = &Problem{http.StatusServiceUnavailable, "the records cannot be reached, and a change may or may not have been made; see the gateway's log"}
	}
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, p.Status, "application/problem+json", map[string]any{"title": http.StatusText(p.Status), "status": p.Status, "detail": p.Detail})
}

func writeJSON(w http.ResponseWriter, status int, kind string, v any) {
	w.Header().Set("Content-Type", kind)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // it fails only if the caller has gone
}

// WithBody makes an endpoint of a function that takes the request's JSON. No body
// reads as {}, and a field that is not known is an error.
func WithBody[In, Out any](f func(o *Operator, r *http.Request, body In) (Out, error)) Endpoint {
	return func(o *Operator, r *http.Request) (any, error) {
		var body In
		d := json.NewDecoder(r.Body)
		d.DisallowUnknownFields()
		err := d.Decode(&body)
		if err == nil {
			if _, err = d.Token(); err == nil {
				err = errors.New("there is more after the first value")
			}
		}
		if _, large := errors.AsType[*http.MaxBytesError](err); large {
			return nil, Problemf(http.StatusRequestEntityTooLarge, "a body is at most 1 MiB")
		} else if errors.Is(err, reply.ErrNoRoom) {
			return nil, Problemf(http.StatusServiceUnavailable, "%v, and nothing was changed", err)
		} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, invalidf("%s must not be a JSON %s; see /api/openapi.yaml", cmp.Or(wrong.Field, "the body"), wrong.Value)
		} else if !errors.Is(err, io.EOF) {
			return nil, invalidf("the body cannot be read: %.50s", strings.TrimPrefix(err.Error(), "json: "))
		}
		return f(o, r, body)
	}
}

// Paged makes an endpoint of a list that one query parameter may narrow.
func Paged[T any](filter string, f func(o *Operator, ctx context.Context, value string, p records.Page) (Page[T], error)) Endpoint {
	return func(o *Operator, r *http.Request) (any, error) {
		query := r.URL.Query()
		for name, values := range query {
			if !slices.Contains([]string{filter, "after", "size"}, name) || len(values) > 1 || !isLine(values[0]) {
				return nil, invalidf("the query may have %s, after and size, each once, as text", filter)
			}
		}
		size, err := strconv.Atoi(cmp.Or(query.Get("size"), strconv.Itoa(defaultPage)))
		if err != nil || size < 1 || size > LargestPage {
			return nil, invalidf("size must be from 1 to %d", LargestPage)
		}
		return f(o, r.Context(), query.Get(filter), records.Page{After: query.Get("after"), Size: size})
	}
}
