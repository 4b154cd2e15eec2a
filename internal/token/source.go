package token

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/weir/weir/internal/policy"
)

const (
	// Keys are read again in the background once they are jwksAge or fileAge old.
	// At twice that age, as after a quiet spell, a request waits for the new ones.
	jwksAge, fileAge = 5 * time.Minute, 5 * time.Second
	// spacing is the least time between two reads, however many unknown key IDs callers make up.
	spacing = 2 * time.Second
	// outage is how long the last keys stay good while they cannot be read again, and so how long a withdrawn one may.
	outage = time.Hour

	largestKeySet = 1 << 20
)

var client = &http.Client{
	Timeout: 3 * time.Second,
	CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if len(via) > 3 || r.URL.Scheme != "https" && (via[0].URL.Scheme != "http" || r.URL.Host != via[0].URL.Host) {
			return errors.New("it redirects too often, or to plain HTTP")
		}
		return nil
	},
}

// A source keeps an issuer's keys fresh. It runs nothing while no token comes.
type source struct {
	config *policy.JWT
	log    *slog.Logger
	state  atomic.Pointer[standing]
	flight singleflight.Group
}

type standing struct {
	keys          *keySet
	loaded, tried time.Time
	failed        bool
}

// current returns the keys, or nil if there are none to believe.
func (s *source) current(ctx context.Context, now time.Time) *keySet {
	st, maxAge := s.state.Load(), jwksAge
	if s.config.KeyFile != "" {
		maxAge = fileAge
	}
	if age := now.Sub(st.loaded); age > maxAge && now.Sub(st.tried) > spacing {
		if done := s.refresh(); age > 2*maxAge && (!st.failed || now.Sub(st.tried) > maxAge) {
			st = s.await(ctx, done)
		}
	}
	if now.Sub(st.loaded) > outage {
		return nil
	}
	return st.keys
}

// having returns a set that has a key for this ID and algorithm, reading the
// keys again if need be, since the issuer may just have added it.
func (s *source) having(ctx context.Context, id, algorithm string, now time.Time) (*keySet, error) {
	keys := s.current(ctx, now)
	if len(keys.matching(id, algorithm).Keys) > 0 {
		return keys, nil
	}
	st := s.state.Load()
	if now.Sub(st.tried) > spacing {
		st = s.await(ctx, s.refresh())
	}
	switch {
	case now.Sub(st.loaded) <= outage && len(st.keys.matching(id, algorithm).Keys) > 0:
		return st.keys, nil
	case st.failed || ctx.Err() != nil:
		return nil, ErrUnavailable
	}
	return nil, rejection("its signing key is unknown")
}

func (s *source) await(ctx context.Context, done <-chan singleflight.Result) *standing {
	select {
	case <-done:
	case <-ctx.Done():
	}
	return s.state.Load()
}

func (s *source) refresh() <-chan singleflight.Result {
	return s.flight.DoChan("", func() (any, error) {
		st := *s.state.Load()
		keys, err := s.load(st.keys)
		if st.tried = time.Now(); err == nil {
			st.keys, st.loaded = keys, st.tried
		} else if !st.failed {
			s.log.Error("cannot read the keys for JWTs", "error", err)
		}
		st.failed = err != nil
		s.state.Store(&st)
		return nil, nil
	})
}

// load returns old itself if nothing has changed, so that tokens verified under it stay so.
func (s *source) load(old *keySet) (keys *keySet, err error) {
	var text []byte
	name := "jwks"
	if s.config.KeyFile != "" {
		name = "key_file " + s.config.KeyFile
		text, err = os.ReadFile(s.config.KeyFile)
	} else {
		text, err = fetch(s.config.JWKS)
	}
	if err == nil && old != nil && bytes.Equal(text, old.text) {
		return old, nil
	}
	if err == nil {
		keys, err = parseKeys(text, s.config)
	}
	if err != nil {
		return nil, fmt.Errorf("jwt: %s: %w", name, err)
	}
	return keys, nil
}

func fetch(address string) ([]byte, error) {
	resp, err := client.Get(address)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return nil, quoting.Err // the URL may hold a secret
	} else if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %d", resp.StatusCode)
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, largestKeySet+1))
	if len(text) > largestKeySet {
		return nil, errors.New("it is larger than 1 MiB")
	}
	return text, err
}
