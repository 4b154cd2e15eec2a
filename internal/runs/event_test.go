package runs

import (
	"bytes"
	"net/http"
	"testing"
)

func splitAt(stream []byte, at int) []byte {
	var s splitter
	return bytes.Join(append(s.split(stream[:at]), s.split(stream[at:])...), nil)
}

func TestEventsAreTheSameHoweverTheStreamIsCut(t *testing.T) {
	const stream = "\uFEFFdata: one\r\n\r\n: a comment\n\nid: 7\nretry: 5\nevent: delta\rdata:two\rdata:  spaced\rdata\r\r" +
		"event: empty\n\nevent: run.completed\ndata: theirs\n\ndata: unfinished"
	const want = "data: one\n\nevent: delta\ndata: two\ndata:  spaced\ndata: \n\nevent: upstream.run.completed\ndata: theirs\n\n"
	for at := range len(stream) {
		if got := splitAt([]byte(stream), at); string(got) != want {
			t.Fatalf("cut at %d: got %q", at, got)
		}
	}
}

func FuzzSplitter(f *testing.F) {
	f.Add([]byte("event: a\r\ndata: b\r\n\r\n"), uint(9))
	f.Fuzz(func(t *testing.T, stream []byte, at uint) {
		whole := splitAt(stream, 0)
		if cut := splitAt(stream, int(at%uint(len(stream)+1))); !bytes.Equal(cut, whole) {
			t.Errorf("whole %q, cut %q", whole, cut)
		}
		if again := splitAt(whole, 0); !bytes.Equal(again, whole) {
			t.Errorf("%q reads back as %q", whole, again)
		}
	})
}

func TestThePreferenceForARunIsFoundAndTakenOff(t *testing.T) {
	h := http.Header{"Prefer": {"return=minimal", "wait=5, Respond-Async"}}
	if !Preferred(h) {
		t.Error("not found")
	}
	if Prepare(h); Preferred(h) || h.Get("Prefer") != "return=minimal,wait=5" {
		t.Errorf("left %q", h["Prefer"])
	}
}
