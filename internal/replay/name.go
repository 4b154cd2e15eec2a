package replay

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"

	"github.com/weir/weir/internal/records"
)

// A Name is a digest of a few strings, such as a caller's scope and key. It
// gives a record its place in the store and the key that seals it. The store
// sees the place alone, so it cannot read what it keeps.
type Name [sha256.Size]byte

// NameOf joins its parts so that no other list gives the same name.
func NameOf(parts ...string) Name {
	b := make([]byte, 0, 256)
	for _, p := range parts {
		b = appendField(b, p)
	}
	return sha256.Sum256(b)
}

// ID is the record's place, which may be logged and shown.
func (n Name) ID() records.CallID {
	sum := sha256.Sum256(n[:])
	return records.CallID(sum[:len(records.CallID{})])
}

func (n Name) sealer() cipher.AEAD {
	// Neither call can fail with a key of this length.
	block, _ := aes.NewCipher(n[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}
