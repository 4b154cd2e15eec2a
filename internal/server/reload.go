package server

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/weir/weir/internal/policy"
)

// follow reloads on each signal and each change of a file, until ctx ends.
func (s *Server) follow(ctx context.Context) {
	tick := time.NewTicker(lookEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.opts.Reloads:
			s.reload()
		case <-tick.C:
			if s.files.changed() {
				s.reload()
			}
		}
	}
}

func (s *Server) load() (*policy.Policy, error) {
	p, err := s.opts.Load()
	if err != nil {
		return nil, err
	}
	if err := p.CheckProxy(); err != nil {
		return nil, err
	}
	s.watch(p)
	for _, warning := range p.Warnings {
		s.log.Warn(fmt.Sprint(warning))
	}
	return p, nil
}

// watch adds the files that p names to those whose change causes a reload.
func (s *Server) watch(p *policy.Policy) {
	s.files.add(p.UpstreamCA)
	s.watchDecide(p.Decide)
	for _, path := range certificateFiles(p) {
		s.files.add(path)
	}
}

func (s *Server) reload() {
	old := s.policy.Load()
	s.files = watcher{}
	s.files.add(s.opts.File)
	s.watch(old)
	next, err := s.load()
	if err == nil {
		err = s.apply(old, next)
	}
	s.observers.reloaded(err == nil)
	if err != nil {
		// A renewed certificate does not wait for the policy to be mended.
		_ = s.loadCertificates(old)
		s.log.Error("reload failed; the old policy is still running", "error", err)
		return
	}
	s.log.Info("reloaded", "routes", len(next.Routes), "limits", len(next.Limits))
}

func (s *Server) apply(old, next *policy.Policy) error {
	waiting := keepFixedSettings(old, next)
	if err := keepDecideListeners(&waiting, old, next); err != nil {
		return err
	}
	if err := s.loadCertificates(next); err != nil {
		return err
	}
	if err := s.proxy.Reload(next); err != nil {
		return err
	}
	if err := s.gate.Reload(next); err != nil {
		return errors.Join(err, s.proxy.Reload(old))
	}
	s.policy.Store(next)
	for _, setting := range waiting {
		s.log.Warn("a changed setting needs a restart, and keeps its old value until then", "setting", setting)
	}
	return nil
}

// keepFixedSettings gives next the old value of each setting that a running server cannot change, and names those that differed.
func keepFixedSettings(old, next *policy.Policy) (names []string) {
	keep(&names, "listen", old.Listen, &next.Listen)
	if (old.TLS == nil) != (next.TLS == nil) {
		keep(&names, "tls", old.TLS, &next.TLS)
	}
	// The token stays with its address: a public listener must not lose it to a move that has yet to happen.
	if old.Admin == nil || next.Admin == nil || old.Admin.Listen != next.Admin.Listen || (old.Admin.TLS == nil) != (next.Admin.TLS == nil) {
		keep(&names, "admin", old.Admin, &next.Admin)
	}
	keep(&names, "data_dir", old.DataDir, &next.DataDir)
	keep(&names, "namespace", old.Namespace, &next.Namespace)
	keep(&names, "counters", old.Counters, &next.Counters)
	if old.Records != "" && next.Records != "" {
		keep(&names, "records", old.Records, &next.Records)
	}
	keep(&names, "observe.access_log", old.Observe.AccessLog, &next.Observe.AccessLog)
	keep(&names, "observe.salt", old.Observe.Salt, &next.Observe.Salt)
	keep(&names, "observe.traces.endpoint", old.Observe.Traces, &next.Observe.Traces)
	keep(&names, "observe.traces.sample", old.Observe.Sample, &next.Observe.Sample)
	keep(&names, "timeouts.header", old.Timeouts.Header, &next.Timeouts.Header)
	keep(&names, "timeouts.idle", old.Timeouts.Idle, &next.Timeouts.Idle)
	keep(&names, "sizes.headers", old.Sizes.Headers, &next.Sizes.Headers)
	return names
}

func keep[T any](names *[]string, name string, old T, next *T) {
	if !reflect.DeepEqual(old, *next) {
		*names, *next = append(*names, name), old
	}
}
