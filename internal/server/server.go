// Package server runs a gate as a gateway: its listeners, their defences against
// slow callers, reload, and drain.
package server

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/internal/dashboard"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/logs"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/proxy"
)

// Options say what a server runs.
type Options struct {
	// Load returns the policy, at the start and at each reload.
	Load func() (*policy.Policy, error)
	// File, if not empty, is the file that Load reads. A change to it causes a reload.
	File string
	// Reloads causes a reload for each signal. It may be nil.
	Reloads <-chan os.Signal
	// Gate is passed to the gate. Its Logger is the server's too, and must be set.
	Gate gate.Options
}

// A Server is a gateway that holds its addresses, and serves once Run is called.
type Server struct {
	opts  Options
	log   *slog.Logger
	gate  *gate.Gate
	proxy *proxy.Proxy
	files watcher
	// openFiles is how many the system lets this process have.
	openFiles int64

	policy atomic.Pointer[policy.Policy]

	certificate, adminCertificate certificate

	// front listeners take callers' requests, and are drained. The admin listener outlives them.
	front []*listener
	admin *listener

	decider   decider
	observers observers
	// dashboard is nil if admin is.
	dashboard *dashboard.Dashboard

	ready, closing    atomic.Bool
	started, finished atomic.Int64 // requests on the front listeners
}

// New loads the policy, takes its addresses and opens its stores.
func New(opts Options) (_ *Server, err error) {
	s := &Server{opts: opts, openFiles: maxOpenFiles()}
	s.observers.sampler = logs.NewSampler(opts.Gate.Logger)
	s.log = s.observers.sampler.Logger()
	opts.Gate.Logger = s.log
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	s.files.add(opts.File)
	p, err := s.load()
	if err != nil {
		return nil, err
	}
	s.policy.Store(p)
	if err := s.loadCertificates(p); err != nil {
		return nil, err
	}

	// Addresses come first, so that a second copy started by mistake stops before it touches the data.
	var main *listener
	if p.Proxies() {
		if main, err = s.listen("proxy", "listen", p.Listen); err != nil {
			return nil, err
		}
		s.front = append(s.front, main)
		main.http.TLSConfig = s.certificate.config()
	}
	if err := s.listenDecide(p.Decide); err != nil {
		return nil, err
	}
	if p.Admin != nil {
		if s.admin, err = s.listen("admin", "admin.listen", p.Admin.Listen); err != nil {
			return nil, err
		}
		s.admin.http.TLSConfig = s.adminCertificate.config()
	}

	if err := s.observers.open(p, &opts.Gate); err != nil {
		return nil, err
	}
	if s.proxy, err = proxy.New(p, s.log); err != nil {
		return nil, err
	}
	if s.gate, err = gate.New(p, opts.Gate); err != nil {
		return nil, err
	}
	if main != nil {
		main.http.Handler = s.guarded(s.counted(s.observers.traced(s.gate.Proxy(s.proxy))))
	}
	s.mountDecide()
	if s.admin != nil {
		s.dashboard = dashboard.New(s.gate, s.observers.scribe.Salt)
		s.admin.http.Handler = s.guarded(rationed(s.adminHandler()))
	}
	return s, nil
}

// URL is where callers reach the gateway.
func (s *Server) URL() string { return s.front[0].url() }

// AdminURL is where the operator reaches a gateway that has an admin listener.
func (s *Server) AdminURL() string { return s.admin.url() }

// Run serves until ctx ends, then drains and closes everything.
func (s *Server) Run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if s.dashboard != nil {
		go s.dashboard.Run(ctx)
	}
	s.ready.Store(true)
	broken := make(chan error, len(s.listeners()))
	for _, l := range s.listeners() {
		s.log.Info("listening", "listener", l.name, "url", l.url())
		go func() {
			if err := l.serve(); err != nil {
				broken <- fmt.Errorf("the %s listener: %w", l.name, err)
				stop(err)
			}
		}()
	}
	p := s.policy.Load()
	s.log.Info("ready", "routes", len(p.Routes))
	s.tellSystemdReady()

	s.follow(ctx)
	s.drain()
	err := s.close()
	if len(broken) > 0 {
		err = errors.Join(<-broken, err)
	}
	s.log.Info("stopped")
	return err
}

func (s *Server) listeners() []*listener {
	return slices.DeleteFunc(append(slices.Clone(s.front), s.decider.rpc, s.admin), func(l *listener) bool { return l == nil })
}

func (s *Server) close() (err error) {
	s.decider.close()
	for _, l := range s.listeners() {
		l.abort()
	}
	if s.gate != nil {
		err = s.gate.Close()
	}
	if s.proxy != nil {
		s.proxy.Close()
	}
	s.observers.close()
	return err
}

// errorLog takes net/http's complaints. Those that any stranger can cause at will are for debugging only.
func (s *Server) errorLog() *log.Logger { return log.New(complaints{s.log}, "", 0) }

type complaints struct{ log *slog.Logger }

func (c complaints) Write(line []byte) (int, error) {
	text, level := strings.TrimSpace(string(line)), slog.LevelDebug
	if strings.Contains(text, "panic") || strings.Contains(text, "Accept error") {
		level = slog.LevelError
	}
	c.log.Log(context.Background(), level, text)
	return len(line), nil
}
