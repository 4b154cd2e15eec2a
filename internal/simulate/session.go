package simulate

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/policy"
)

// A session gives each entry to every policy's replay.
type session struct {
	options  Options
	policies []*policy.Policy
	replays  []*replay
	request  http.Request
	url      url.URL
	// lines backs the values of request's header.
	lines []string

	first, latest int64
	requests      int64
	// These count the entries of each kind, for the report's notes.
	late, untimed, guessed, coarse, unserved, own int64
	// The other policy refuses stricter requests that the first admits, and admits looser.
	stricter, looser int64
}

func (s *session) replay(e *logfile.Entry) error {
	if s.replays == nil {
		s.first, s.request.Header = e.At, http.Header{}
		for _, p := range s.policies {
			r, err := newReplay(p, e.At, s.options.Spare > 0)
			if err != nil {
				return err
			}
			s.replays = append(s.replays, r)
		}
	}
	s.requests++
	count := func(n *int64, is bool) {
		if is {
			*n++
		}
	}
	count(&s.late, e.At < s.latest)
	count(&s.untimed, !e.Timed)
	count(&s.guessed, e.Guessed)
	count(&s.own, e.Own)
	count(&s.coarse, e.Coarse)
	count(&s.unserved, e.Unserved && !e.Replayed)
	s.latest = max(s.latest, e.At)

	r := s.requestOf(e)
	admitted := s.replays[0].arrive(s.latest, r, e)
	if len(s.replays) > 1 {
		other := s.replays[1].arrive(s.latest, r, e)
		count(&s.stricter, admitted && !other)
		count(&s.looser, other && !admitted)
	}
	return nil
}

// requestOf rebuilds the request, or returns nil if its target is no URL.
func (s *session) requestOf(e *logfile.Entry) *http.Request {
	r := &s.request
	r.Method, r.Host, r.RemoteAddr, r.Body, r.URL = e.Method, cmp.Or(e.Host, s.options.Host), e.Peer, http.NoBody, &s.url
	if path, query, _ := strings.Cut(e.Target, "?"); e.Target[0] == '/' && !strings.Contains(path, "%") {
		s.url.Path, s.url.RawQuery = path, query
	} else if u, err := url.ParseRequestURI(e.Target); err == nil {
		r.URL, r.Host = u, cmp.Or(u.Host, r.Host)
	} else {
		return nil
	}
	clear(r.Header)
	s.lines = s.lines[:0]
	for _, v := range e.Values {
		if v.Kind != logfile.Header {
			continue
		}
		if earlier := r.Header[v.Name]; earlier != nil {
			r.Header[v.Name] = append(earlier, v.Text)
		} else {
			s.lines = append(s.lines, v.Text)
			r.Header[v.Name] = slices.Clip(s.lines[len(s.lines)-1:])
		}
	}
	return r
}

// cost is what the log says that a request cost in a unit, in the engine's measure.
func cost(e *logfile.Entry, unit string) (amount int64, known bool) {
	for _, v := range e.Values {
		if v.Kind != logfile.Cost || v.Name != unit {
			continue
		}
		if n, err := strconv.ParseFloat(v.Text, 64); err == nil && n >= 0 && n < 1e12 {
			if unit == policy.UnitTime {
				n *= 1000
			}
			return int64(n + 0.5), true
		}
	}
	return e.Lasted.Microseconds(), unit == policy.UnitTime && e.Timed && !e.Unserved
}

func (s *session) close() {
	for _, r := range s.replays {
		_ = r.engine.Close() // it has nothing to save
	}
}
