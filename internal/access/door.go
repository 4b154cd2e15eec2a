package access

import (
	"errors"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// The reasons for which a [Door] stays shut.
var (
	ErrInClear    = errors.New("the token crossed the network in clear")
	ErrWrongToken = errors.New("the token is missing or wrong")
	ErrGuessing   = errors.New("too many wrong tokens came from this address")
)

const (
	// An address may send freeGuesses wrong tokens, and then one each guessEvery.
	freeGuesses, guessEvery = 20, time.Second
	// unguessable is the length from which the right token passes at any time. A shorter one must
	// wait with the guesses, or the throttle would hide nothing; so a stranger can lock its holder out.
	unguessable = 32
)

var seed = maphash.MakeSeed()

// A Door checks the token of one listener, and throttles wrong ones. The zero Door is ready.
type Door struct {
	once sync.Once
	// guesses are shared among all addresses, which bounds both memory and what many addresses can try together.
	guesses [256]*rate.Limiter
}

// Peer returns the address in a host:port, or one that is neither valid nor loopback.
func Peer(remote string) netip.Addr {
	peer, _ := netip.ParseAddrPort(remote)
	return peer.Addr().Unmap()
}

// Check returns nil if peer sent the token. private says that the listener has TLS, or
// that the operator vouches for its network; without that, only loopback is served.
func (d *Door) Check(peer netip.Addr, private bool, sent, token string) error {
	switch {
	case !private && !peer.IsLoopback():
		return ErrInClear
	case sent == "":
		return ErrWrongToken
	}
	switch right := SameToken(sent, token); {
	case right && (len(token) >= unguessable || d.guessesOf(peer).Tokens() >= 1):
		return nil
	case !right && d.guessesOf(peer).Allow():
		return ErrWrongToken
	}
	return ErrGuessing
}

func (d *Door) guessesOf(peer netip.Addr) *rate.Limiter {
	d.once.Do(func() {
		for i := range d.guesses {
			d.guesses[i] = rate.NewLimiter(rate.Every(guessEvery), freeGuesses)
		}
	})
	address := peer.As16()
	if peer.Is6() {
		clear(address[8:])
	}
	return d.guesses[maphash.Comparable(seed, address)%uint64(len(d.guesses))]
}
