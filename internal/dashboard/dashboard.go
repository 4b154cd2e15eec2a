// Package dashboard is the operator's page, and the JSON that it draws. The page
// is the files in web, as they are: there is nothing to build.
package dashboard

import (
	"context"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/dashboard/web"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/inspect"
)

// pageHeaders let the page load only its own files, and make no string into markup or script.
var pageHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cache-Control":                "no-cache",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"X-Content-Type-Options":       "nosniff",
}

// A Dashboard shows one node.
type Dashboard struct {
	gate *gate.Gate
	salt *alias.Salt
	node string

	mu      sync.Mutex
	history history
}

// New returns the dashboard of a gate whose monitor ranks callers.
func New(g *gate.Gate, salt *alias.Salt) *Dashboard {
	node, _ := os.Hostname() // it is only a caption
	return &Dashboard{gate: g, salt: salt, node: node, history: history{End: time.Now().UnixMilli(), Step: sampleEvery.Milliseconds()}}
}

// Mount puts the figures in api, behind its guard, and the page on open. A
// browser cannot send a token for a page, so the page holds nothing and asks for it.
func (d *Dashboard) Mount(open *http.ServeMux, api *admin.API) {
	file := func(w http.ResponseWriter, r *http.Request) {
		for name, value := range pageHeaders {
			w.Header().Set(name, value)
		}
		name := r.PathValue("file")
		if name == "" {
			name = "index.html"
		}
		http.ServeFileFS(w, r, web.Files, name)
	}
	open.HandleFunc("GET /{$}", file)
	open.HandleFunc("GET /web/{file}", file)

	api.Handle("GET /api/dashboard/overview", http.StatusOK, func(*admin.Operator, *http.Request) (any, error) { return d.overview(), nil })
	api.Handle("GET /api/dashboard/registry", http.StatusOK, func(o *admin.Operator, _ *http.Request) (any, error) {
		return struct {
			*inspect.Registry
			Tiers []string `json:"tiers"`
		}{inspect.NewRegistry(o.Policy), append([]string{}, o.Policy.Tiers...)}, nil
	})
	// A POST, since the caller's values may be secrets and URLs are logged.
	api.Handle("POST /api/dashboard/balances", http.StatusOK, admin.WithBody(d.balances))
}

// Run keeps the plots and the rankings up to date, until ctx ends.
func (d *Dashboard) Run(ctx context.Context) {
	sample, turn := time.NewTicker(sampleEvery), time.NewTicker(turnEvery)
	defer sample.Stop()
	defer turn.Stop()
	for before := d.read(); ; {
		select {
		case <-ctx.Done():
			return
		case <-turn.C:
			d.gate.Monitor().Turn()
		case <-sample.C:
			now := d.read()
			d.mu.Lock()
			d.history.add(before, now)
			d.mu.Unlock()
			before = now
		}
	}
}
