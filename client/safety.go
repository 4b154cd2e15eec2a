package client

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/retry"
)

const keyHeader = "Idempotency-Key"

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// withKey returns a copy of req with a new key.
func withKey(req *http.Request) *http.Request {
	req = req.Clone(req.Context())
	if req.Header == nil {
		req.Header = http.Header{}
	}
	req.Header.Set(keyHeader, rand.Text())
	return req
}

// sentOnce returns req, or a copy that http.Transport will not send again by
// itself. It does that, at once and unseen, to any request with a key and a
// body that it can rewind, when a used connection breaks.
func sentOnce(req *http.Request) *http.Request {
	if retry.Idempotent(req.Method) || req.Header[keyHeader] == nil && req.Header["X-"+keyHeader] == nil {
		return req
	}
	once := *req
	once.GetBody = nil
	if !hasBody(req) { // no body counts as rewindable, so hide the key: on the wire, case does not matter
		once.Header = req.Header.Clone()
		for _, name := range []string{keyHeader, "X-" + keyHeader} {
			if values, ok := once.Header[name]; ok {
				delete(once.Header, name)
				once.Header[strings.ToLower(name)] = values
			}
		}
	}
	return &once
}

// repeatable reports whether req can be sent again with no risk of a second effect.
func repeatable(req *http.Request, neverRan bool) bool {
	switch {
	case hasBody(req) && req.GetBody == nil:
		return false
	case retry.Idempotent(req.Method):
		return true
	}
	return (neverRan || first(req.Header, keyHeader) != "") && !streaming(req)
}

// streaming reports a request that asks for an event stream, by its Accept header or by "stream": true.
func streaming(req *http.Request) bool {
	const maxLook = 8 << 20
	if strings.Contains(strings.ToLower(strings.Join(req.Header["Accept"], ",")), eventStream) {
		return true
	}
	if !hasBody(req) || !hasSuffixFold(mediaType(req.Header), "json") {
		return false
	}
	body, err := req.GetBody()
	if err != nil {
		return true
	}
	defer body.Close()
	text, _ := io.ReadAll(io.LimitReader(body, maxLook))
	return gjson.GetBytes(text, "stream").Type == gjson.True
}

// passing reports a status that is no refusal, but that another attempt may not meet.
func passing(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// neverRan reports an attempt that had no effect: its refusal says so, or it had no connection.
func neverRan(refusal *Refusal, err error) bool {
	if refusal != nil {
		return refusal.NeverRan
	}
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// lasting reports an error that another attempt would meet too.
func lasting(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return dns.IsNotFound
	}
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, address := errors.AsType[*net.AddrError](err)
	// net/http gives no type to its errors for a malformed request.
	for _, text := range []string{"net/http: invalid", "unsupported protocol scheme", "http: no Host", "http: ContentLength="} {
		if strings.Contains(err.Error(), text) {
			return true
		}
	}
	return certificate || notTLS || address
}
