package redisstore

import (
	"encoding/base64"
	"strconv"

	"github.com/weir/weir/internal/counter"
)

const (
	// version is part of every key. It changes whenever a stored value would be read differently.
	version = "1"
	// clusterTags is how many hash tags, and so at most how many shards, a cluster's
	// callers are spread over. Only decisions with the same tag share a script call.
	clusterTags = 32
)

// tagNames hash to slots that are evenly spaced, so shards with equal ranges get equal shares.
var tagNames = [clusterTags]uint64{
	10, 117, 25, 7, 61, 76, 54, 43, 11, 116, 24, 6, 60, 77, 55, 42,
	12, 115, 27, 5, 63, 74, 56, 41, 13, 114, 26, 4, 62, 75, 57, 40,
}

// A key names one value in the store. One with no digest is a shard's set of nodes.
type key struct {
	digest [counter.DigestSize]byte
	tag    uint16
}

// A layout spells keys: NAMESPACE:VERSION:DIGEST, with {TAG} before the digest on a cluster.
type layout struct {
	prefix  string
	cluster bool
}

func newLayout(namespace string, cluster bool) layout {
	return layout{namespace + ":" + version + ":", cluster}
}

func (l layout) key(c *counter.Charge) key {
	k := key{digest: c.Digest()}
	if l.cluster {
		k.tag = c.Partition() % clusterTags
	}
	return k
}

func (l layout) appendStem(b []byte, tag uint16) []byte {
	b = append(b, l.prefix...)
	if l.cluster {
		b = append(strconv.AppendUint(append(b, '{'), tagNames[tag], 10), '}')
	}
	return b
}

func (l layout) appendName(b []byte, k key) []byte {
	b = l.appendStem(b, k.tag)
	if k == (key{tag: k.tag}) {
		return append(b, "nodes"...)
	}
	return base64.RawURLEncoding.AppendEncode(b, k.digest[:])
}

// appendReceipt names the latest receipt of a book.
func (l layout) appendReceipt(b []byte, tag uint16, book int64) []byte {
	return strconv.AppendInt(append(l.appendStem(b, tag), "receipt:"...), book, 16)
}

// marker names the value by which a node tells that a shard has lost its data.
func (l layout) marker(tag uint16) string { return string(l.appendStem(nil, tag)) + "marker" }
