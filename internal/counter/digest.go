package counter

import (
	"crypto/sha256"
	"encoding/binary"
)

// DigestSize is 120 bits: too many to collide, and few enough for a server's 32-byte allocation.
const DigestSize = 15

// concealed begins a Key that is already its digests. Neither a caller's key nor an override's begins so.
const concealed = "\x00!"

// Sum hashes a value within a scope.
func Sum(scope, value string) [sha256.Size]byte {
	text := binary.AppendUvarint(make([]byte, 0, 128), uint64(len(scope)))
	return sha256.Sum256(append(append(text, scope...), value...))
}

func (c *Charge) isConcealed() bool {
	return len(c.Key) == len(concealed)+DigestSize+2 && c.Key[:len(concealed)] == concealed
}

// Digest is all that a shared store learns of a charge's limit and key.
func (c *Charge) Digest() (digest [DigestSize]byte) {
	if c.isConcealed() {
		copy(digest[:], c.Key[len(concealed):])
		return digest
	}
	sum := Sum(c.Limit.Identity, c.Key)
	return [DigestSize]byte(sum[:])
}

// Partition is equal for charges that a partitioned store keeps together.
func (c *Charge) Partition() uint16 {
	switch {
	case c.isConcealed():
		return binary.LittleEndian.Uint16([]byte(c.Key[len(concealed)+DigestSize:]))
	case len(c.Limit.Per) == 0:
		return 0
	}
	sum := Sum(c.Limit.Per[0].Name, c.Anchor)
	return binary.LittleEndian.Uint16(sum[:])
}

// ConcealedKey returns a Key that names the same counter in a shared store, and
// tells no more of the caller than that store knows.
func (c *Charge) ConcealedKey() string {
	digest := c.Digest()
	return string(binary.LittleEndian.AppendUint16(append([]byte(concealed), digest[:]...), c.Partition()))
}
