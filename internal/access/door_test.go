package access

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestATokenFromAfarNeedsAPrivateWay(t *testing.T) {
	var d Door
	for remote, want := range map[string]error{"127.0.0.1:5": nil, "[::1]:5": nil, "[::ffff:127.0.0.1]:5": nil, "192.0.2.1:5": ErrInClear, "": ErrInClear} {
		if got := d.Check(Peer(remote), false, "sesame", "sesame"); !errors.Is(got, want) {
			t.Errorf("%q in clear: %v, want %v", remote, got, want)
		}
		if got := d.Check(Peer(remote), true, "sesame", "sesame"); got != nil {
			t.Errorf("%q in private: %v", remote, got)
		}
	}
}

func TestGuessesAreThrottled(t *testing.T) {
	for token, whileThrottled := range map[string]error{"sesame": ErrGuessing, strings.Repeat("s", unguessable): nil} {
		synctest.Test(t, func(t *testing.T) {
			var d Door
			sends := 0
			expect := func(sent string, want error) {
				t.Helper()
				sends++ // each from another address of one network
				if got := d.Check(Peer(fmt.Sprintf("[2001:db8::%x]:5", sends)), true, sent, token); !errors.Is(got, want) {
					t.Fatalf("send %d, %q: %v, want %v", sends, sent, got, want)
				}
			}
			for range freeGuesses {
				expect("", ErrWrongToken)
				expect(token, nil)
				expect("barley", ErrWrongToken)
			}
			expect("barley", ErrGuessing)
			expect(token, whileThrottled)
			others := 0
			for i := range 100 {
				if d.Check(Peer(fmt.Sprintf("192.0.2.%d:5", i)), true, token, token) == nil {
					others++
				}
			}
			if others < 90 {
				t.Errorf("%d of 100 other addresses got in", others)
			}
			time.Sleep(guessEvery)
			expect(token, nil)
			expect("barley", ErrWrongToken)
			expect("barley", ErrGuessing)
		})
	}
}
