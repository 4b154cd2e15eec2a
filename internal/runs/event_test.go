package runs

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/replay"
)

func splitAt(stream []byte, at int) (text []byte) {
	var s splitter
	for _, part := range append(s.split(stream[:at]), s.split(stream[at:])...) {
		text = append(text, part.Data...)
	}
	return text
}

// browse is the HTML standard's reading of a stream, with all of it in memory.
func browse(stream []byte) (events []string) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(stream), "\uFEFF"))
	var name, data string
	for line := range strings.Lines(text) {
		field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		switch value = strings.TrimPrefix(value, " "); {
		case line == "\n":
			if data != "" {
				events = append(events, nameLine(name)+data)
			}
			name, data = "", ""
		case field == "event":
			name = value
		case field == "data":
			data += value + "\n"
		}
	}
	return events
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

// Each # stands for nearly a part's worth of text.
func FuzzSplitter(f *testing.F) {
	f.Add([]byte("event: a\r\ndata: b\r\n\r\n"), uint(9))
	f.Add([]byte("event: a\ndata: ##\nevent: run.failed\n\n: #\ndata:#\ndata: 0123456789\n\n"), uint(70000))
	f.Add([]byte("event: a\ndata: ##\nevent\n\ndata\n\n"), uint(3))
	f.Fuzz(func(t *testing.T, stream []byte, at uint) {
		stream = bytes.Replace(stream, []byte("#"), bytes.Repeat([]byte("x"), replay.PartSize-10), 4)
		var s splitter
		parts, whole, ends := s.split(stream), splitAt(stream, 0), 0
		if s.overlong {
			return
		}
		if !bytes.Equal(splitAt(stream, int(at%uint(len(stream)+1))), whole) {
			t.Error("the cut changed the events")
		}
		want := browse(stream)
		if !slices.Equal(browse(whole), want) {
			t.Errorf("a browser would read %.200q, want %.200q", browse(whole), want)
		}
		for _, part := range parts {
			if part.Number%stride == 0 {
				ends++
			}
			if len(part.Data) > replay.PartSize+2*longestLine {
				t.Errorf("a part of %d bytes", len(part.Data))
			}
		}
		if ends != len(want) || s.number/stride != int64(ends) {
			t.Errorf("%d events have %d ends, and the last part is %d", len(want), ends, s.number)
		}
	})
}

func FuzzLastEventID(f *testing.F) {
	for _, seed := range []string{"", "7", "-1", "+1", "9223372036854775807", "9223372036854775808"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, ok := lastEventID(http.Header{"Last-Event-Id": {text}})
		if ok && (id < 0 || strings.TrimLeft(text, "0") != strings.TrimLeft(fmt.Sprint(id), "0")) {
			t.Errorf("%q reads as %d", text, id)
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
