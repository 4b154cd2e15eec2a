package proxy

import (
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// prepare works out the target and the header fields of the upstream's request.
func (x *exchange) prepare() error {
	r := x.r
	x.target = r.RequestURI
	if !strings.HasPrefix(x.target, "/") {
		x.target = r.URL.RequestURI()
	}
	// HTTP/2 lets through text that would mean something else in an HTTP/1.1 request line.
	if !httpguts.ValidHeaderFieldName(r.Method) || !httpguts.ValidHostHeader(r.Host) {
		return errors.New("malformed method or host")
	}
	if r.Method == http.MethodConnect || !strings.HasPrefix(x.target, "/") {
		return errors.New("the request names no path")
	}
	x.target = strings.ReplaceAll(x.target, " ", "%20")

	connection := r.Header["Connection"]
	listed := connectionNames(connection)
	for name, values := range r.Header {
		if x.passes(name, listed) {
			for _, value := range values {
				x.add(name, value)
			}
		}
	}
	for name, values := range x.call.Header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return errors.New("the value for " + name + " cannot be sent in a header")
			}
			x.add(name, value)
		}
	}
	x.addForwarding()
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		x.add("Te", "trailers")
	}
	if r.ContentLength == 0 && r.ProtoAtLeast(1, 1) && httpguts.HeaderValuesContainsToken(connection, "upgrade") {
		if protocol := r.Header.Get("Upgrade"); mayUpgradeTo(protocol) {
			x.upgrade = protocol
			x.add("Connection", "Upgrade")
			x.add("Upgrade", protocol)
		}
	}
	return nil
}

func (x *exchange) add(name, value string) { x.request = append(x.request, field{name, value}) }

func (x *exchange) host() string {
	if x.call.OwnHost || x.r.Host == "" {
		return x.call.Upstream.Host
	}
	return x.r.Host
}

// passes reports whether a caller's header goes to the upstream as it is.
func (x *exchange) passes(name string, listed map[string]bool) bool {
	// Many application servers read an underscore as a hyphen.
	plain := name
	if strings.Contains(name, "_") {
		plain = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	if _, replaced := x.call.Header[plain]; replaced || hopByHop(plain) || strings.HasPrefix(plain, "Weir-") {
		return false
	}
	switch plain {
	case "Host", "Content-Length", "Trailer", "Expect", "Http2-Settings", "X-Forwarded-For", "Forwarded":
		return false // written afresh where they apply
	}
	if strings.HasPrefix(plain, "X-Forwarded-") || plain == "X-Real-Ip" || plain == x.up.clientIPHeader {
		return x.call.Trusted && plain == name
	}
	return !listed[name]
}

func (x *exchange) addForwarding() {
	peer, _, err := net.SplitHostPort(x.r.RemoteAddr)
	if err != nil {
		peer = "unknown"
	}
	proto := "http"
	if x.r.TLS != nil {
		proto = "https"
	}
	var believed http.Header
	if x.call.Trusted {
		believed = x.r.Header
	}
	x.add("X-Forwarded-For", extend(believed["X-Forwarded-For"], peer))
	if believed["X-Forwarded-Host"] == nil && x.r.Host != "" {
		x.add("X-Forwarded-Host", x.r.Host)
	}
	if believed["X-Forwarded-Proto"] == nil {
		x.add("X-Forwarded-Proto", proto)
	}
	if earlier := believed["Forwarded"]; earlier != nil {
		if strings.Contains(peer, ":") {
			peer = strconv.Quote("[" + peer + "]")
		}
		x.add("Forwarded", extend(earlier, "for="+peer))
	}
}

func extend(list []string, last string) string {
	if len(list) == 0 {
		return last
	}
	return strings.Join(list, ", ") + ", " + last
}

// mayUpgradeTo refuses the protocols that carry further HTTP requests, which would pass no limit.
func mayUpgradeTo(protocol string) bool {
	name, _, _ := strings.Cut(strings.ToLower(protocol), "/")
	switch name {
	case "h2c", "h2", "http", "tls":
		return false
	}
	return httpguts.ValidHeaderFieldName(name) && !strings.Contains(protocol, ",")
}

func expectsContinue(r *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue")
}

// encode writes the request in HTTP/1.1 to x.wire: its head, and its body if that is small.
func (x *exchange) encode() {
	b := x.wire[:0]
	b = append(b, x.r.Method...)
	b = append(append(b, ' '), x.target...)
	b = append(b, " HTTP/1.1\r\n"...)
	b = field{"Host", x.host()}.append(b)
	for _, f := range x.request {
		b = f.append(b)
	}
	switch method := x.r.Method; {
	case x.upload != nil && x.upload.chunked():
		b = field{"Transfer-Encoding", "chunked"}.append(b)
		for name := range x.upload.trailer {
			b = field{"Trailer", name}.append(b)
		}
	case x.r.ContentLength > 0, method == http.MethodPost, method == http.MethodPut, method == http.MethodPatch:
		b = strconv.AppendInt(append(b, "Content-Length: "...), x.r.ContentLength, 10)
		b = append(b, "\r\n"...)
	}
	if x.upload != nil && x.upload.expects {
		b = field{"Expect", "100-continue"}.append(b)
	}
	x.wire = append(append(b, "\r\n"...), x.body...)
}
