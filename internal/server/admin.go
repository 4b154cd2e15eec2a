package server

import (
	"io"
	"net/http"

	"github.com/weir/weir/internal/admin"
)

// adminHandler serves the operator. The probes need no token, and depend on no store.
func (s *Server) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.ready.Load() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	if mirror := s.gate.Mirror(); mirror != nil {
		api := admin.New(admin.Node{Policy: s.gate.Policy, Records: mirror.Store, Sync: mirror.Sync, Logger: s.log, Capacity: func() any { return s.gate.Capacity() }})
		api.Mount("GET /metrics", s.observers.metrics(s.gate))
		s.dashboard.Mount(mux, api)
		mux.Handle("/", api)
	}
	return mux
}
