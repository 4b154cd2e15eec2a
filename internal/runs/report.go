package runs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
)

// largestInline is the largest result that a report holds.
const largestInline = 1 << 20

// A report is a run's status, as its owner reads it. It must be closed.
type report struct {
	ID        string    `json:"id"`
	Status    string    `json:"status"`
	CreatedAt time.Time `json:"createdAt"`
	Links     links     `json:"links"`
	Error     *failure  `json:"error,omitempty"`
	// Result comes last, so that a long body can follow the rest.
	Result *result `json:"result,omitempty"`

	// long is a body that is read again as it is written, so that a slow caller holds none of it.
	long   io.ReadCloser
	isJSON bool
}

type result struct {
	Status      int    `json:"status"`
	ContentType string `json:"contentType,omitempty"`
	URL         string `json:"url"`
	Body        any    `json:"body,omitempty"`
}

func (v *View) report(ctx context.Context) (*report, *reply.Refusal) {
	r := &report{ID: v.id, Status: v.status(), CreatedAt: v.note.Created, Links: linksOf(v.prefix, v.id), Error: v.note.Error}
	if v.record.State == records.Unknown {
		r.Error = lost()
	}
	if v.record.Status == 0 {
		return r, nil
	}
	r.Result = &result{Status: v.record.Status, ContentType: v.record.Header.Get("Content-Type"), URL: r.Links.Self + "/result"}
	var size int64
	if v.record.Parts > 0 || v.record.Header["Content-Encoding"] != nil {
		size = largestInline
	}
	if v.note.Events {
		return r, nil
	}
	var refusal *reply.Refusal
	cancelled := v.ledger.Parse(ctx, size, func() { refusal = r.inline(v.record) })
	return r, cmp.Or(cancelled, refusal)
}

// inline gives the report the run's body, if that is fit for it.
func (r *report) inline(record *replay.Record) *reply.Refusal {
	header, body, refusal := record.Open(nil)
	if refusal != nil {
		return refusal
	}
	text, err := io.ReadAll(io.LimitReader(body, largestInline+1))
	if _ = body.Close(); errors.Is(err, replay.ErrUnread) {
		return unavailable()
	} else if err != nil || len(text) > largestInline || !utf8.Valid(text) {
		return nil
	}
	switch r.isJSON = replay.IsJSON(replay.MediaType(header)) && json.Valid(text); {
	case len(text) > replay.PartSize:
		_, r.long, refusal = record.Open(nil)
	case r.isJSON:
		r.Result.Body = json.RawMessage(text)
	default:
		r.Result.Body = string(text)
	}
	return refusal
}

// write gives the report as one line.
func (r *report) write(w io.Writer) error {
	if r.long == nil {
		return json.NewEncoder(w).Encode(r)
	}
	start, _ := json.Marshal(r) // it cannot fail
	quote, replacer := `"`, stringEscapes
	if r.isJSON {
		quote, replacer = "", lineBreaks
	}
	_, _ = fmt.Fprintf(w, `%s,"body":%s`, bytes.TrimSuffix(start, []byte("}}")), quote) // the next write fails too
	if _, err := io.Copy(replacing{replacer, w}, r.long); err != nil {
		return err
	}
	_, err := io.WriteString(w, quote+"}}\n")
	return err
}

func (r *report) close() {
	if r.long != nil {
		_ = r.long.Close()
	}
}

// Both replace single bytes, so a body may be cut anywhere. In JSON a line break is only ever spacing.
var (
	lineBreaks    = strings.NewReplacer("\r", "", "\n", "")
	stringEscapes = func() *strings.Replacer {
		pairs := []string{`"`, `\"`, `\`, `\\`, "\n", `\n`}
		for c := range rune(' ') {
			pairs = append(pairs, string(c), fmt.Sprintf(`\u%04x`, c))
		}
		return strings.NewReplacer(pairs...)
	}()
)

type replacing struct {
	*strings.Replacer
	to io.Writer
}

func (r replacing) Write(p []byte) (int, error) {
	_, err := r.WriteString(r.to, string(p))
	return len(p), err
}
