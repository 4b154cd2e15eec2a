package client

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// A Kind says what refused a call.
type Kind uint8

// The kinds of refusal.
const (
	// CountLimited is a limit on calls, tokens or calls at once.
	CountLimited Kind = iota + 1
	// TimeLimited is a budget of server time.
	TimeLimited
	// ServerBusy is a lack of capacity, which is not this caller's doing.
	ServerBusy
	// LimiterDown is a limiter that cannot count, and refuses to be safe.
	LimiterDown
	// Final is a refusal that waiting does not cure, such as a spending cap or a conflict.
	Final
)

func (k Kind) String() string {
	if k < CountLimited || k > Final {
		return "Kind(" + strconv.Itoa(int(k)) + ")"
	}
	return [...]string{"count limit", "time budget", "server busy", "limiter down", "final"}[k-1]
}

// A Refusal is a server's answer that it will not serve a call, whatever status it came with.
type Refusal struct {
	Kind   Kind
	Status int
	// Dialect names the convention that was recognised, such as "weir", "github" or plain "http".
	Dialect string
	// Code is the server's word for the refusal, if it has one.
	Code string
	// Wait is how long the server asked for. It is zero if the server did not say.
	Wait time.Duration
	// NeverRan reports that the answer shows that the request had no effect.
	NeverRan bool
	// Partial reports a batch in which only some entries were refused. It is never sent again.
	Partial bool

	own  bool // see sign.own
	bare bool // the body is {"error":"…"}
}

func (f *Refusal) String() string {
	s := fmt.Sprintf("%s (%d", f.Kind, f.Status)
	if f.Code != "" {
		s += " " + f.Code
	}
	return s + ")"
}

// Inspect returns the refusal that resp is, or nil if it is none: a success, or
// an ordinary error such as 404 or 500. Call it before reading the body. It may
// replace resp.Body with one that yields the same bytes.
func Inspect(resp *http.Response) *Refusal {
	f := inspect(resp, resp.Request, time.Now())
	if f != nil && followsEffect(resp.Request) {
		f.NeverRan = false
	}
	return f
}

func inspect(resp *http.Response, req *http.Request, now time.Time) *Refusal {
	body := peek(resp, req, false)
	if resp.StatusCode < http.StatusBadRequest && !envelope(body) {
		return nil
	}
	a := newAnswer(resp, body)
	s, code := a.match()
	partial := s != nil && a.status < http.StatusBadRequest && gjson.Get(a.json, "data").IsObject()
	for i := 0; s == nil && i < len(a.entries); i++ {
		s, code = (&answer{status: http.StatusOK, xml: a.entries[i]}).match()
		partial = true
	}
	if s == nil {
		return nil
	}
	f := &Refusal{Kind: s.kind, Status: a.status, Dialect: s.dialect, Code: code, Partial: partial, own: s.own}
	if s.kind != Final {
		if f.Wait = a.wait(now); f.Wait == 0 {
			f.Wait = s.assume
		}
	}
	// A 5xx may follow a commit. A limit that answers with a lower status is a 429 by another name.
	limited := (s.kind == CountLimited || s.kind == TimeLimited) && a.status < http.StatusInternalServerError && !s.guess()
	f.NeverRan = !partial && (limited || a.status == http.StatusTooManyRequests || first(a.header, "Weir-Refused") != "")
	f.bare = gjson.Get(a.json, "error").Type == gjson.String
	return f
}

// guess reports a sign that an ordinary 403 also shows, if it happens to spend the last call.
func (s *sign) guess() bool { return s.status == http.StatusForbidden }

// An answer is a response with the start of its body.
type answer struct {
	status int
	header http.Header
	// json is the body if that is JSON, and xml its code if it is XML.
	json, xml string
	// entries are the codes of a Buzz batch, less those that say OK.
	entries []string
}

const (
	maxBatchDepth = 16
	maxCode       = 80
)

func newAnswer(resp *http.Response, body []byte) *answer {
	a := &answer{status: resp.StatusCode, header: resp.Header}
	switch body = trimStart(body); {
	case len(body) == 0:
	case body[0] == '<':
		a.readXML(body)
	case body[0] == '[': // Google wraps some errors in an array
		a.json = gjson.GetBytes(body, "0").Raw
	case body[0] == '{':
		a.json = string(body)
		a.readBatch(gjson.Get(a.json, "response"), maxBatchDepth)
	}
	return a
}

func (a *answer) readBatch(response gjson.Result, depth int) {
	if depth == 0 {
		return
	}
	for _, entry := range response.Get("responses.response").Array() {
		a.addEntry(entry.Get("code").Str)
		a.readBatch(entry, depth-1)
	}
}

func (a *answer) addEntry(code string) {
	if code != "" && code != "OK" {
		a.entries = append(a.entries, code)
	}
}

// readXML finds Buzz's <response code="…"> and AWS's <Code>…</Code>.
func (a *answer) readXML(body []byte) {
	d := xml.NewDecoder(bytes.NewReader(body))
	for root := true; ; {
		token, err := d.Token()
		if err != nil {
			return
		}
		start, ok := token.(xml.StartElement)
		if !ok {
			continue
		}
		if strings.EqualFold(start.Name.Local, "code") && a.xml == "" && a.status >= http.StatusBadRequest {
			_ = d.DecodeElement(&a.xml, &start)
		}
		for _, attr := range start.Attr {
			switch {
			case start.Name.Local != "response" || attr.Name.Local != "code":
			case root:
				a.xml = attr.Value
			default:
				a.addEntry(attr.Value)
			}
		}
		root = false
	}
}

// at returns every value in a place.
func (a *answer) at(place string) []string {
	if name, ok := strings.CutPrefix(place, "header:"); ok {
		return a.header[name]
	}
	switch place {
	case "status":
		return []string{strconv.Itoa(a.status)}
	case "xml":
		return []string{a.xml}
	}
	return leaves(nil, gjson.Get(a.json, place), 2)
}

func leaves(found []string, r gjson.Result, depth int) []string {
	switch {
	case r.IsArray() && depth > 0:
		for _, item := range r.Array() {
			found = leaves(found, item, depth-1)
		}
	case r.Type != gjson.Null && r.Type != gjson.JSON:
		found = append(found, r.String())
	}
	return found
}

// match returns the first sign that the answer shows, and the server's word for it.
func (a *answer) match() (*sign, string) {
	for i := range signs {
		s := &signs[i]
		if s.status != anyStatus && s.status != a.status && (s.status != 0 || a.status < http.StatusBadRequest) {
			continue
		}
		for _, value := range a.at(s.place) {
			if s.dialect == "aws" { // namespace#Code:documentation
				value, _, _ = strings.Cut(value[strings.LastIndexByte(value, '#')+1:], ":")
			}
			for _, code := range s.codes {
				if value != "" && matches(code, value) {
					return s, a.word(value)
				}
			}
		}
	}
	return nil, ""
}

// word returns value if it is a code, and else the body's code if it has one.
// What it returns is short and plain, so that it is safe to print.
func (a *answer) word(value string) string {
	for _, w := range []string{value, gjson.Get(a.json, "code").Str} {
		plain := !strings.ContainsFunc(w, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' })
		if w != "" && w[0] >= 'A' && plain && len(w) <= maxCode && w != "true" && w != "false" {
			return strings.Clone(w)
		}
	}
	return ""
}

func matches(pattern, value string) bool {
	pattern, anyStart := strings.CutPrefix(pattern, "*")
	pattern, anyEnd := strings.CutSuffix(pattern, "*")
	switch {
	case len(value) < len(pattern):
		return false
	case anyStart && anyEnd:
		return strings.Contains(strings.ToLower(value), strings.ToLower(pattern))
	case anyStart:
		value = value[len(value)-len(pattern):]
	case anyEnd:
		value = value[:len(pattern)]
	}
	return strings.EqualFold(value, pattern)
}

// wait is the longest wait that the answer names or, failing that, implies.
func (a *answer) wait(now time.Time) (longest time.Duration) {
	for _, h := range hints {
		for _, value := range a.at(h.place) {
			d, _ := parseWait(value, h.unit, a.header, now)
			longest = max(longest, d)
		}
	}
	if longest > 0 {
		return longest
	}
	if cost := gjson.Get(a.json, "extensions.cost"); cost.Exists() { // Shopify's GraphQL API
		short := cost.Get("requestedQueryCost").Float() - cost.Get("throttleStatus.currentlyAvailable").Float()
		if rate := cost.Get("throttleStatus.restoreRate").Float(); rate > 0 {
			return seconds(short / rate)
		}
	}
	var r report
	r.read(a.header, now)
	r.readAdvisory(a.header, now)
	for _, m := range r.readings[:r.n] {
		switch {
		case m.remaining >= 1:
		case m.shape == timeBudget:
			longest = max(longest, seconds((firstHold-m.remaining)/m.rate))
		default:
			longest = max(longest, m.reset)
		}
	}
	return longest
}
