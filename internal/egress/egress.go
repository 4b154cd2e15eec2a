// Package egress is the client as a local proxy: programs in any language send
// it their calls to one API, and share its pacing and retries.
//
// It may hold the API's credentials, so it serves nobody else. It forwards to
// its one upstream whatever a request names, and follows no redirect. It turns
// down web pages, which can reach loopback too.
package egress

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/held"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/reply"
)

// TokenHeader carries [Options.Token] for a program whose own credentials are to be passed on.
const TokenHeader = "Weir-Egress-Token"

const (
	maxCalls = 10_000
	// maxKept bounds all the request bodies that are kept for retries.
	maxKept = 256 << 20
	// bodyPatience is how long a program may take to send a body that is kept.
	bodyPatience = time.Minute
)

var style = reply.Style{Dialect: reply.Standard}

// Options configures a [Handler].
type Options struct {
	// Upstream is the API. Its path, if any, goes before every request's.
	Upstream *url.URL
	// Transport sends the calls.
	Transport http.RoundTripper
	// Header is set on every call, in place of what the program sent.
	Header http.Header
	// Token, if set, is required of every caller. Without one, only requests
	// addressed to loopback are served.
	Token string
	// MaxBody is the largest request body that is kept for retries. A larger one is streamed, and sent once.
	MaxBody int64
	Logger  *slog.Logger
}

// A Handler forwards calls to one API.
type Handler struct {
	o           Options
	proxy       httputil.ReverseProxy
	calls, kept *semaphore.Weighted
}

// New returns a Handler.
func New(o Options) *Handler {
	h := &Handler{o: o, calls: semaphore.NewWeighted(maxCalls), kept: semaphore.NewWeighted(max(maxKept, o.MaxBody+1))}
	h.proxy = httputil.ReverseProxy{Transport: o.Transport, Rewrite: h.rewrite, ErrorHandler: h.fail,
		ErrorLog: slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn)}
	return h
}

// Loopback reports whether a host, with or without a port, can only be this machine.
func Loopback(host string) bool { return access.Loopback((&url.URL{Host: host}).Hostname()) }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if refusal := h.screen(r); refusal != nil {
		style.Write(w, r, refusal)
		return
	}
	if !h.calls.TryAcquire(1) {
		style.Write(w, r, &reply.Refusal{Code: reply.Overloaded, Detail: fmt.Sprintf("weir egress has %d calls open already.", maxCalls)})
		return
	}
	defer h.calls.Release(1)
	if r.ContentLength != 0 && r.ContentLength <= h.o.MaxBody {
		body := &held.Body{Room: h.kept}
		defer body.Release()
		if refusal := h.keep(w, r, body); refusal != nil {
			style.Write(w, r, refusal)
			return
		}
	}
	proxy, room := h.proxy, new(replyBuffer)
	proxy.ModifyResponse, proxy.BufferPool = room.choose, room
	proxy.ServeHTTP(w, r)
}

// screen turns down what is not a local program's call to the upstream.
func (h *Handler) screen(r *http.Request) *reply.Refusal {
	forbidden := func(detail string) *reply.Refusal {
		return &reply.Refusal{Code: reply.AuthorizationFailed, Detail: detail}
	}
	segments := strings.FieldsFunc(r.URL.Path, func(c rune) bool { return c == '/' || c == '\\' || c == ';' })
	switch {
	case h.o.Token != "" && !h.takeToken(r.Header):
		return &reply.Refusal{Code: reply.AuthenticationFailed, Detail: "Send the token of weir egress as the API key, or in the " + TokenHeader + " header."}
	case r.Method == http.MethodConnect || !strings.HasPrefix(r.RequestURI, "/"):
		return reply.Invalid("weir egress is not an HTTP_PROXY. Use its address as the API's base URL.")
	case h.o.Token == "" && !Loopback(r.Host): // a page whose name has been pointed at this machine
		return forbidden("Address weir egress as localhost or 127.0.0.1, or give it a token.")
	case r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil || r.Header["Referer"] != nil:
		return forbidden("weir egress does not serve browsers, so it turns down Origin, Referer and Sec-Fetch-Site. If the API needs one, set it with --header.")
	case strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK"):
		return forbidden("TRACE would echo the credentials that weir egress adds.")
	case slices.Contains(segments, ".."):
		return reply.Invalid("The path may not have a .. segment.")
	}
	return nil
}

// takeToken reports whether a request has the token, and removes it from wherever a program puts its API key.
func (h *Handler) takeToken(header http.Header) (found bool) {
	bearer, _ := keys.Bearer(header)
	for name, sent := range map[string]string{TokenHeader: header.Get(TokenHeader), "Authorization": bearer, "X-Api-Key": header.Get("X-Api-Key")} {
		if sent != "" && access.SameToken(sent, h.o.Token) {
			delete(header, name)
			found = true
		}
	}
	return found
}

// keep reads the body, so that it can be sent again. One that proves too large goes on as a stream.
func (h *Handler) keep(w http.ResponseWriter, r *http.Request, body *held.Body) *reply.Refusal {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyPatience))
	most := h.o.MaxBody + 1
	if r.ContentLength > 0 {
		most = r.ContentLength // io.Copy then allocates no more than that
	}
	n, err := io.Copy(body, io.LimitReader(r.Body, most))
	switch {
	case errors.Is(err, reply.ErrNoRoom):
		return &reply.Refusal{Code: reply.Overloaded, Detail: "weir egress is holding as many request bodies as it can."}
	case err != nil:
		return reply.Invalid("The request body was cut short, or took over a minute to arrive.")
	case n > h.o.MaxBody:
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(body.Bytes()), r.Body), r.Body}
	default:
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body.Bytes())), nil }
		r.Body, _ = r.GetBody()
		r.ContentLength, r.TransferEncoding = n, nil
	}
	_ = control.SetReadDeadline(time.Time{})
	return nil
}

func (h *Handler) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.RawQuery = r.In.URL.RawQuery // as it was sent, even if Go would not parse it
	r.SetURL(h.o.Upstream)
	r.Out.Header.Del(TokenHeader)
	r.Out.Header.Del("Accept-Encoding") // the transport asks for gzip and undoes it, so refusals can be read
	r.Out.Header.Del("Expect")
	if user := h.o.Upstream.User; user != nil {
		password, _ := user.Password()
		r.Out.SetBasicAuth(user.Username(), password)
	}
	for name, values := range h.o.Header {
		if r.Out.Header[name] = values; name == "Host" {
			r.Out.Host = values[0]
		}
	}
}

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		h.o.Logger.Warn("call failed", "method", r.Method, "err", err)
	}
	style.Write(w, r, &reply.Refusal{Code: reply.UpstreamFailed, Detail: "The API gave no answer. The log of weir egress says why.", Sent: true})
}
