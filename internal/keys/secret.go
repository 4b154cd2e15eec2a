// Package keys makes API keys, finds them in requests, and knows them in memory.
package keys

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"regexp"
	"time"

	"github.com/weir/weir/internal/records"
)

// NewSecret returns prefix and 32 random bytes, in hex.
func NewSecret(prefix string) string {
	var b [32]byte
	_, _ = rand.Read(b[:]) // it never fails
	return prefix + hex.EncodeToString(b[:])
}

// Hash is what is stored of a secret: the SHA-256 of all of it, prefix included.
func Hash(secret string) records.Digest {
	var onStack [128]byte
	return sha256.Sum256(append(onStack[:0], secret...))
}

var (
	sortable  = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz")
	idPattern = regexp.MustCompile(`^key_[0-9a-z]{24}$`)
)

// NewID returns a key's public name: the millisecond and 72 random bits, so that IDs sort by age.
func NewID(now time.Time) string {
	var b [15]byte
	binary.BigEndian.PutUint64(b[:], uint64(now.UnixMilli())<<16)
	_, _ = rand.Read(b[6:])
	return "key_" + sortable.EncodeToString(b[:])
}

// IsID reports whether text has the form of an ID, and so is not a secret given by mistake.
func IsID(text string) bool { return idPattern.MatchString(text) }
