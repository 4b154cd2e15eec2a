package replay

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"
)

func FuzzAHeadReadsBackAsItWasStored(f *testing.F) {
	f.Add("run_1", "Content-Type", "text/plain", []byte("tail"))
	f.Add("", "A b", "x\r\nSet-Cookie: y", []byte{})
	f.Add("", "Aa", "bell\a", []byte{0})
	aead := NameOf("k").sealer()
	f.Fuzz(func(t *testing.T, run, name, value string, tail []byte) {
		want := Head{Run: run, Note: tail, Status: 201, Header: http.Header{"X" + name: {value, ""}, "Zz": {"last"}, "None": nil}, Trailer: http.Header{"T": {value}}, Tail: tail}
		if got, err := openHead(aead, want.seal(aead)); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%+v reads back as %+v, %v", want, got, err)
		}
	})
}

func FuzzAnyHeadIsReadOrRefused(f *testing.F) {
	f.Add(append(make([]byte, 34), "\x01r\x00\x01A\x02\x01b\x00\x00tail"...))
	f.Add(append(make([]byte, 34), 0xff, 0x7f))
	aead := NameOf("k").sealer()
	f.Fuzz(func(t *testing.T, plain []byte) {
		h, err := openHead(aead, aead.Seal([]byte{headVersion}, nil, plain, nil))
		if err == nil && (!bytes.HasPrefix(plain, h.Digest[:]) || !bytes.HasSuffix(plain, h.Tail)) {
			t.Errorf("%q reads as %+v", plain, h)
		}
		if _, err := openHead(aead, plain); err == nil {
			t.Errorf("%q is read with no seal", plain)
		}
	})
}
