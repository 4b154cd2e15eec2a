package identity

import (
	"bytes"
	"compress/gzip"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/route"
)

// policyWith counts one limit by an attribute "a".
func policyWith(t testing.TB, source, more string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(fmt.Sprintf(`
trusted_proxies: [127.0.0.1/32, 10.0.0.0/8]
attributes: {a: %s}
limits: {l: {per: [a], window: {limit: 2, period: 1h}, on_failure: open}}
routes: [{match: "/u/{id}", limits: [l]}, {match: /, limits: [l]}]
%s`, source, more)), "weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func request(target, body string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:4000"
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

// valueOf returns the last attribute's value, or the status of the refusal.
func valueOf(p *policy.Policy, r *http.Request) string {
	var c Caller
	plan, refusal := p.Match(r)
	if refusal == nil {
		refusal = Identify(p, plan, r, &c)
	}
	if refusal != nil {
		return fmt.Sprint(refusal.HTTPStatus())
	}
	return c.Values[len(c.Values)-1]
}

func TestClientAddress(t *testing.T) {
	const proxy = "127.0.0.1:4000"
	for name, c := range map[string]struct{ peer, header, lines, want string }{
		"forged by a stranger":   {"192.0.2.9:1", "X-Forwarded-For", "203.0.113.7", "192.0.2.9"},
		"forged on the left":     {proxy, "X-Forwarded-For", "198.51.100.1, 203.0.113.7", "203.0.113.7"},
		"split over lines":       {proxy, "X-Forwarded-For", "198.51.100.1\n203.0.113.7\n10.0.0.1,", "203.0.113.7"},
		"garbage on the left":    {proxy, "X-Forwarded-For", `"junk, 203.0.113.7`, "203.0.113.7"},
		"garbage on the right":   {proxy, "X-Forwarded-For", "203.0.113.7, junk", "127.0.0.1"},
		"garbage behind a proxy": {proxy, "X-Forwarded-For", "203.0.113.7, 203.0.113.07, 10.0.0.1", "10.0.0.1"},
		"all trusted":            {proxy, "X-Forwarded-For", "10.0.0.2, 10.0.0.1", "10.0.0.2"},
		"empty":                  {proxy, "X-Forwarded-For", "", "127.0.0.1"},
		"with a port":            {proxy, "X-Forwarded-For", "203.0.113.7:51234", "203.0.113.7"},
		"IPv6 by its network":    {proxy, "X-Forwarded-For", "2001:DB8:0:0:1::3", "2001:db8::/64"},
		"IPv6 peer with a zone":  {"[fe80::1%eth0]:1", "X-Forwarded-For", "", "fe80::/64"},
		"mapped":                 {proxy, "X-Forwarded-For", "::ffff:192.0.2.1", "192.0.2.1"},
		"mapped proxy":           {"[::ffff:127.0.0.1]:1", "X-Forwarded-For", "::ffff:192.0.2.2", "192.0.2.2"},
		"translated":             {proxy, "X-Forwarded-For", "64:ff9b::192.0.2.1", "192.0.2.1"},
		"unix socket":            {"@", "X-Forwarded-For", "203.0.113.7", "203.0.113.7"},
		"no peer":                {"", "X-Forwarded-For", "203.0.113.7", "unknown"},
		"one address":            {proxy, "CF-Connecting-IP", "203.0.113.7", "203.0.113.7"},
		"standard":               {proxy, "Forwarded", `for=192.0.2.1, proto=https;For="[2001:db8::1]:80", for=10.0.0.1`, "2001:db8::/64"},
		"standard, open quote":   {proxy, "Forwarded", `for=192.0.2.1;x=", for=203.0.113.7`, "203.0.113.7"},
		"standard, forged host":  {proxy, "Forwarded", `for=203.0.113.7;host="a\",for=192.0.2.1;b"`, "203.0.113.7"},
		"standard, two of them":  {proxy, "Forwarded", `for=203.0.113.7;for=192.0.2.1`, "127.0.0.1"},
		"standard, hidden":       {proxy, "Forwarded", `for=192.0.2.1, for=_hidden`, "127.0.0.1"},
	} {
		p := policyWith(t, "{query: a}", "client_ip_header: "+c.header)
		r := request("/", "")
		r.RemoteAddr, r.Header[p.ClientIPHeader] = c.peer, strings.Split(c.lines, "\n")
		got, _ := ClientIP(p, r)
		if again := Canonical(p.Attributes[policy.AttrIP], got); got != c.want || again != got {
			t.Errorf("%s: %s, then %s, want %s", name, got, again, c.want)
		}
	}
}

func TestTrustingEveryPeerDoesNotTrustWhatACallerWrote(t *testing.T) {
	p := policyWith(t, "{query: a}", "")
	p.TrustedProxies = append(p.TrustedProxies, netip.MustParsePrefix("0.0.0.0/0"))
	r := request("/", "", "X-Forwarded-For: 198.51.100.1, 203.0.113.7, 10.0.0.1")
	r.RemoteAddr = "192.0.2.9:1"
	if got, trusted := ClientIP(p, r); got != "203.0.113.7" || !trusted {
		t.Errorf("%s, %v", got, trusted)
	}
}

func TestALongValueCountsByItsDigest(t *testing.T) {
	p, long := policyWith(t, "{json: a, lowercase: true}", ""), strings.Repeat("a", longestValue)
	of := func(value string) string { return valueOf(p, request("/", `{"a":"`+value+`"}`)) }
	digest := of(long + "b")
	if len(digest) > 80 || digest != of(long+"B ") || digest == of(long+"c") || of(long) != long || Canonical(p.Attribute("a"), digest) != digest {
		t.Errorf("counted as %.80q, %.80q and %.80q", digest, of(long+"B "), of(long+"c"))
	}
}

func TestWithoutTrustedProxiesThePeerIsTheCaller(t *testing.T) {
	for peer, want := range map[string]string{
		"127.0.0.1:80": "127.0.0.1", "192.0.2.1": "192.0.2.1", "[::ffff:192.0.2.1]:80": "192.0.2.1", "2001:db8::1": "2001:db8::/64", "pipe": "unknown",
	} {
		r := request("/", "", "X-Forwarded-For: 203.0.113.7")
		r.RemoteAddr = peer
		if got, trusted := ClientIP(new(policy.Policy), r); got != want || trusted {
			t.Errorf("%s: %s, %v, want %s", peer, got, trusted, want)
		}
	}
}

func TestAttributesOutsideTheBody(t *testing.T) {
	for _, c := range []struct{ source, target, headers, want string }{
		{"{header: x-a}", "/", "X-A: Ann", "Ann"},
		{"{header: x-a, lowercase: true}", "/", "X-A: Ann\nx-a: ANN", "ann"},
		{"{header: x-a}", "/", "X-A: Ann\nX-A: Bob", "400"},
		{"{header: x-a}", "/", "X-A: \nX-A: Bob", "400"},
		{"{header: x-a}", "/", "X-A: ", ""},
		{"{header: x-a}", "/", "X_A: Ann", ""},
		{"{query: user}", "/?USER=+%41nn&user[]=Ann", "", "Ann"},
		{"{query: user}", "/?user=Ann&x=1;user=Bob", "", "400"},
		{"{query: user}", "/?user=Ann;1", "", "400"},
		{"{query: user}", "/?user=Ann%001", "", "400"},
		{"{query: user}", "/?user=Ann#1", "", "400"},
		{"{query: user, lowercase: true}", "/?user=%EF%BC%A1nn", "", "ann"},
		{"{cookie: sid}", "/", "Cookie: a=b; sid=\"%41b+c\"", "Ab+c"},
		{"{cookie: sid}", "/", "Cookie: sid=1\nCookie: SID=2", "400"},
		{"{path: id}", "/u/%41nn;1/", "", "Ann"},
		{"{path: id}", "/other", "", ""},
	} {
		if got := valueOf(policyWith(t, c.source, ""), request(c.target, "", strings.Split(c.headers, "\n")...)); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestHeadersFromStrangersAreIgnoredAndStripped(t *testing.T) {
	p := policyWith(t, "{header: X-Tenant-Id}", "")
	for peer, want := range map[string]string{"127.0.0.1:1": "acme [X.tenant-Id X_tenant_id]", "192.0.2.1:1": " [X-Tenant-Id X.tenant-Id X_tenant_id]"} {
		r := request("/", "", "X-Tenant-Id: acme", "X_Tenant_Id: other", "X.Tenant-Id: other", "X-Tenant-Ix: kept")
		r.RemoteAddr = peer
		var c Caller
		Identify(p, p.PlanOf(p.Routes[1]), r, &c)
		if got := fmt.Sprint(c.Values[policy.BuiltIn], " ", slices.Sorted(slices.Values(Untrusted(p, r, &c)))); got != want || len(r.Header) != 4 {
			t.Errorf("from %s: %s, want %s", peer, got, want)
		}
	}
}

func TestCredentialsAndShadowsAreLeftAlone(t *testing.T) {
	p, err := policy.Parse([]byte(`
attributes: {tenant: {header: X-Tenant, trust: client}, tier: {header: X-Tier, trust: client}, a: {json: a}}
limits:
  l: {per: [tenant, tier, host], window: {limit: 2, period: 1h}, on_failure: open}
  s: {per: [a], window: {limit: 2, period: 1h}, on_failure: open, shadow: true}
routes: [{match: /key, auth: key, limits: [l]}, {match: /, limits: [l, s]}]`), "weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var c Caller
	for i, want := range []string{"127.0.0.1,example.com,Acme,,,pro,", "127.0.0.1,example.com,,,,,"} {
		r := request("http://Example.com:80/", "{broken", "X-Tenant: Acme", "X-Tier: PRO")
		refusal := Identify(p, p.PlanOf(p.Routes[1-i]), r, &c)
		if got := strings.Join(c.Values, ","); got != want || refusal != nil {
			t.Errorf("%s, %v, want %s", got, refusal, want)
		}
	}
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	io.WriteString(w, text) //nolint:errcheck // a buffer takes everything
	w.Close()
	return b.String()
}

func parts(parts ...string) string {
	return "--b\r\nContent-Disposition: form-data; " + strings.Join(parts, "\r\n--b\r\nContent-Disposition: form-data; ") + "\r\n--b--\r\n"
}

func TestAnAccountInTheBodyCannotBeRespelled(t *testing.T) {
	const (
		json  = "Content-Type: application/json"
		form  = "Content-Type: application/x-www-form-urlencoded"
		multi = "Content-Type: multipart/form-data; boundary=b"
		ann   = "name=\"user_name\"\r\n\r\nAnn"
	)
	nested := func(n int) string {
		return `{"user_name":"ann","x":` + strings.Repeat("[", n-1) + strings.Repeat("]", n-1) + "}"
	}
	cases := []struct{ headers, body, want string }{
		{json, `{"user_name":"Ann"}`, "ann"},
		{json, "\ufeff \n{\"x\":{\"user_name\":\"bob\"},\"USER_\\u004eAME\":\" \\u0041nn\\t\"}\r\n", "ann"},
		{json, `{"uſer_name":"ann"}`, "ann"},
		{json, `{"userName":"ann"}`, "ann"},
		{json, `{"user_name":["ann"],"user_name":"ANN"}`, "ann"},
		{json, `[{"user_name":"ann"},{"user_name":"bob"}]`, "400"},
		{json, `{"user_name":"ann","User_Name":"bob"}`, "400"},
		{json, `{"user_name":"ann","user_name":null}`, "400"},
		{json, `{"user_name":{"$eq":"ann"}}`, "400"},
		{json, `{"user_name":"ann\u0000x"}`, "400"},
		{json, "{\"user_name\":\"ann\xff\"}", "400"},
		{json, `{"user_name":"ann","x":"\ud83d"}`, "ann"},
		{json, `{"user_name":42,"user_name":"42","user_name":4.20e1}`, "42"},
		{json, `{"user_name":"ann"}{"user_name":"bob"}`, "400"},
		{json, `{"user_name":"ann"`, "400"},
		{json, `/**/{"user_name":"ann"}`, "400"},
		{json, `not json`, "400"},
		{json, `{"other":"ann"}`, ""},
		{json, ``, ""},
		{json, nested(200), "ann"},
		{json, nested(201), "400"},
		{json + "; charset=UTF-8", `{"user_name":"ann"}`, "ann"},
		{json + "; charset=utf-7", `{"+AHU-ser_name":"ann"}`, "400"},
		{json + "\n" + form, `{"user_name":"ann"}`, "400"},
		{"", `{"user_name":"ann"}`, "ann"},
		{"Content-Type: text/plain;;", `{"user_name":"ann"}`, "ann"},
		{form, `{"user_name":"ann"}`, "ann"},
		{form, `{"user_name":"ann","x":"&user_name=bob&"}`, "400"},
		{form, "\xff\xfe{\x00=\x00", "400"},
		{form, `a=%zz&User.Name=+%41nn`, "ann"},
		{form, `user_name=ann&user_name=bob`, "400"},
		{"Content-Type: text/plain", `user_name=ann`, "ann"},
		{multi, parts("name=\"f\"; filename=\"f\"\r\n\r\n\x00&user_name=bob", ann), "ann"},
		{multi, parts(ann, "name=USER_NAME\r\n\r\nbob"), "400"},
		{multi, parts("name=\"user_name\"; name*=utf-8''x\r\n\r\nann"), "400"},
		{multi, parts("name=\"user_name\"\r\nContent-Transfer-Encoding: base64\r\n\r\nYW5u"), "400"},
		{multi, parts(ann, "name=x\r\n\r\n\n--b\nContent-Disposition: form-data; name=user_name\n\nbob"), "400"},
		{multi, strings.TrimSuffix(parts(ann), "--b--\r\n"), "400"},
		{multi + "; boundary=c", parts(ann), "400"},
		{json + "\nContent-Encoding: GZIP", gzipped(`{"user_name":"ann"}`), "ann"},
		{json + "\nContent-Encoding: gzip", `{"user_name":"ann"}`, "400"},
		{json + "\nContent-Encoding: compress", `{"user_name":"ann"}`, "400"},
		{json + "\nContent-Encoding: gzip", gzipped(strings.Repeat(" ", 1<<20) + "{}"), "413"},
		{json, strings.Repeat(" ", 1<<20-2) + "{}", ""},
		{json, strings.Repeat(" ", 1<<20) + "{}", "413"},
	}
	for _, source := range []string{"json", "form"} {
		p := policyWith(t, "{"+source+": user_name, lowercase: true}", "")
		for _, c := range cases {
			r := request("/", c.body, strings.Split(c.headers, "\n")...)
			r.ContentLength = -1
			if got := valueOf(p, r); got != c.want {
				t.Errorf("%s from %q, %.80q: %q, want %q", source, c.headers, c.body, got, c.want)
			}
			if after, err := io.ReadAll(r.Body); string(after) != c.body || err != nil {
				t.Errorf("%.80q was put back as %.80q, %v", c.body, after, err)
			}
		}
		if got := valueOf(p, request("/?user_name=bob", "user_name=ann", form)); got != "400" {
			t.Errorf("%s against the query: %q", source, got)
		}
	}
}

func TestDottedPaths(t *testing.T) {
	for _, c := range []struct{ path, body, want string }{
		{"request.user", `{"user":"x","Request":{"a":[{}],"User":"ann"}}`, "ann"},
		{"request.user", `{"request":{"user":"ann"},"request":{"user":"bob"}}`, "400"},
		{"request.user", `request[user]=ann`, "ann"},
		{"params.1", `{"params":["x","ann",{}]}`, "ann"},
		{"user", `{"user":"ann","next":"/a?b&user=bob"}`, "ann"},
	} {
		r := request("/", c.body)
		if c.body[0] == '{' {
			r.Header.Set("Content-Type", "application/json")
		}
		if got := valueOf(policyWith(t, "{json: "+c.path+"}", ""), r); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestABodyThatFailsIsRefusedAndStillFails(t *testing.T) {
	r := request("/", "")
	r.Body = io.NopCloser(iotest.TimeoutReader(strings.NewReader(`a=1`)))
	if got := valueOf(policyWith(t, "{form: a}", ""), r); got != "400" {
		t.Errorf("got %q", got)
	}
	if after, err := io.ReadAll(r.Body); string(after) != "a=1" || !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("put back as %q, %v", after, err)
	}
}

func TestAddressAndHeadersAllocateNothing(t *testing.T) {
	p := policyWith(t, "{header: X-A, lowercase: true}", "")
	r, plan := request("/", "", "X-A: ann", "X-Forwarded-For: 203.0.113.7, 10.0.0.1"), p.PlanOf(p.Routes[1])
	var c Caller
	if n := testing.AllocsPerRun(10, func() { Identify(p, plan, r, &c); Untrusted(p, r, &c) }); n != 0 || c.Values[policy.BuiltIn] != "ann" {
		t.Errorf("%v allocations for %q", n, c.Values)
	}
}

func FuzzForwardedAddress(f *testing.F) {
	f.Add("203.0.113.7:1")
	f.Add("1.2.3.04, 255.0.10.256")
	f.Add(`for="[2001:db8::1]:80";by=a`)
	policies := []*policy.Policy{policyWith(f, "{query: a}", ""), policyWith(f, "{query: a}", "client_ip_header: Forwarded")}
	f.Fuzz(func(t *testing.T, text string) {
		host, _, _ := strings.Cut(text, ":")
		want, _ := netip.ParseAddr(host)
		if got, _ := parseIPv4(text); got != want {
			t.Fatalf("parsed as %v, want %v", got, want)
		}
		for _, p := range policies {
			ip, _ := ClientIP(p, request("/", "", p.ClientIPHeader+": "+text))
			if addr, err := netip.ParseAddr(strings.TrimSuffix(ip, "/64")); err != nil || format(addr) != ip {
				t.Fatalf("counted under %q", ip)
			}
		}
	})
}

// Whatever account a Go upstream finds in an admitted request is the one that was counted.
func FuzzBody(f *testing.F) {
	f.Add("application/json", `{"User":"ann","x":[1,{}]}`)
	f.Add("application/x-www-form-urlencoded", `user=ann&x=1`)
	f.Add("multipart/form-data; boundary=b", parts("name=user\r\n\r\nann"))
	p := policyWith(f, "{form: user}", "")
	f.Fuzz(func(t *testing.T, contentType, body string) {
		r := request("/", body, "Content-Type: "+contentType)
		got := valueOf(p, r)
		var login struct{ User string }
		_ = stdjson.NewDecoder(strings.NewReader(body)).Decode(&login)
		for _, seen := range []string{login.User, r.FormValue("user")} {
			if seen = Canonical(p.Attribute("a"), seen); seen != "" && got != seen && got != "400" {
				t.Fatalf("counted %q, and the upstream sees %q", got, seen)
			}
		}
	})
}

// Likewise for a query and a cookie.
func FuzzQueryAndCookie(f *testing.F) {
	f.Add("a=1&user=%41nn+")
	f.Add(`a=b; user="ann"`)
	byQuery, byCookie := policyWith(f, "{query: user}", ""), policyWith(f, "{cookie: user}", "")
	f.Fuzz(func(t *testing.T, text string) {
		r := request("/", "", "Cookie: "+text)
		r.URL.RawQuery = text
		seen := map[*policy.Policy]string{byQuery: r.URL.Query().Get("user")}
		if cookie, err := r.Cookie("user"); err == nil {
			seen[byCookie] = route.Unescape(cookie.Value)
		}
		for p, want := range seen {
			if got, want := valueOf(p, r), Canonical(p.Attribute("a"), want); want != "" && got != want && got != "400" {
				t.Fatalf("counted %q, and the upstream sees %q", got, want)
			}
		}
	})
}

func BenchmarkIdentify(b *testing.B) {
	for name, c := range map[string]struct{ source, peer, body string }{
		"address":   {"{header: X-A}", "192.0.2.1:51234", ""},
		"header":    {"{header: X-A, trust: client}", "192.0.2.1:51234", ""},
		"forwarded": {"{header: X-A}", "127.0.0.1:51234", ""},
		"json":      {"{json: a}", "192.0.2.1:51234", `{"a":"ann","password":"correct horse"}`},
		"json 1MB":  {"{json: a}", "192.0.2.1:51234", `{"a":"ann","x":[` + strings.Repeat(`{"k":"some text"},`, 55000) + `1]}`},
	} {
		p := policyWith(b, c.source, "")
		r, plan := request("/", c.body, "X-A: ann", "X-Forwarded-For: 203.0.113.7", "Content-Type: application/json"), p.PlanOf(p.Routes[1])
		if r.RemoteAddr = c.peer; name != "forwarded" {
			p.TrustedProxies = nil
		}
		b.Run(name, func(b *testing.B) {
			var caller Caller
			for b.Loop() {
				if c.body != "" {
					r.Body = io.NopCloser(strings.NewReader(c.body))
				}
				Identify(p, plan, r, &caller)
			}
		})
	}
}
