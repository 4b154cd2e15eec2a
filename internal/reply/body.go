package reply

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"math/rand/v2"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// problem writes a refusal in the form of RFC 9457. It uses no reflection, since a flood is mostly this.
func (f *Refusal) problem(detail, id string) []byte {
	wait := f.Wait()
	b := append(make([]byte, 0, 320), `{"type":"urn:weir:problem:`...)
	b = append(append(b, f.Code...), `","title":"`...)
	b = append(append(b, kinds[f.Code].title...), `","status":`...)
	b = append(strconv.AppendInt(b, int64(f.HTTPStatus()), 10), `,"detail":`...)
	b = append(appendString(b, detail), `,"code":"`...)
	b = append(append(b, f.Code...), `","retryable":`...)
	b = strconv.AppendBool(b, wait > 0)
	if wait > 0 {
		b = strconv.AppendInt(append(b, `,"retryAfterMs":`...), int64((wait+time.Millisecond-1)/time.Millisecond), 10)
	}
	b = append(append(append(b, `,"requestId":"`...), id...), '"')
	if f.Limit != "" {
		b = appendString(append(b, `,"limit":`...), f.Limit)
	}
	return append(b, '}')
}

// appendString appends s as a JSON string.
func appendString(b []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			quoted, _ := json.Marshal(s)
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}

type buzzResponse struct {
	XMLName xml.Name `json:"-"       xml:"response"`
	Code    string   `json:"code"    xml:"code,attr"`
	Message string   `json:"message" xml:"message,attr"`
}

// Wait is how long the caller is told to stay away, or 0 if it should not retry.
func (f *Refusal) Wait() time.Duration {
	switch {
	case !f.Retryable():
		return 0
	case f.RetryAfter <= 0:
		return time.Second
	}
	return f.RetryAfter
}

// Render puts a refusal's headers in h, and returns its body. request is the
// header of the request that it answers.
func (y *Style) Render(h, request http.Header, f *Refusal) []byte {
	kind, wait, id := kinds[f.Code], f.Wait(), requestID(request)
	detail := f.Detail
	if detail == "" {
		detail = kind.title + "."
	}
	// None of these values can fail to encode.
	var body []byte
	contentType := "application/json"
	switch buzz := (buzzResponse{Code: kind.buzz, Message: detail}); {
	case y.Dialect == Plain:
		body, _ = json.Marshal(map[string]string{"error": detail})
	case y.Dialect == Buzz && prefersXML(request["Accept"]):
		contentType = "application/xml; charset=utf-8"
		body, _ = xml.Marshal(buzz)
	case y.Dialect == Buzz:
		body, _ = json.Marshal(map[string]buzzResponse{"response": buzz})
	default:
		contentType = "application/problem+json"
		body = f.problem(detail, id)
	}
	values := []string{contentType, "no-store", id, string(f.Code), strconv.FormatInt(Seconds(wait), 10)}
	h["Content-Type"], h["Cache-Control"], h["X-Request-Id"] = values[0:1:1], values[1:2:2], values[2:3:3]
	if !f.Sent {
		h[Refused] = values[3:4:4]
	}
	if wait > 0 {
		h["Retry-After"] = values[4:5:5]
	}
	if f.Code == AuthenticationFailed {
		h.Set("WWW-Authenticate", "Bearer")
	}
	return append(body, '\n')
}

// Write answers r with a refusal.
func (y *Style) Write(w http.ResponseWriter, r *http.Request, f *Refusal) {
	body := y.Render(w.Header(), r.Header, f)
	w.WriteHeader(f.HTTPStatus())
	_, _ = w.Write(body) // a caller that has gone cannot be told
}

// requestID is the caller's own, if it is plain text, and otherwise a new one.
func requestID(request http.Header) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:"
	if id := request["X-Request-Id"]; len(id) == 1 && id[0] != "" && len(id[0]) <= 128 && strings.Trim(id[0], plain) == "" {
		return id[0]
	}
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return hex.EncodeToString(id[:])
}

// prefersXML reports whether an Accept header ranks XML above JSON.
func prefersXML(accept []string) bool {
	var xmlRank, jsonRank float64
	for item := range strings.SplitSeq(strings.Join(accept, ","), ",") {
		media, params, _ := mime.ParseMediaType(item)
		rank, err := strconv.ParseFloat(params["q"], 64)
		if err != nil {
			rank = 1
		}
		if strings.HasSuffix(media, "/xml") {
			xmlRank = max(xmlRank, rank)
		} else if strings.HasSuffix(media, "json") {
			jsonRank = max(jsonRank, rank)
		}
	}
	return xmlRank > jsonRank
}
