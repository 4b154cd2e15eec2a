package client

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestNoCredentialFollowsARedirectToAnotherOrigin(t *testing.T) {
	const all, none = "Accept Authorization Cookie Idempotency-Key Referer X-Anything", "Accept Idempotency-Key"
	for _, c := range []struct{ urls, want string }{
		{"https://api.test/a https://api.test/b", all},
		{"http://api.test/a https://api.test/b", all},
		{"https://api.test/a https://files.test/b", none},
		{"https://api.test/a http://api.test/b", none},
		{"https://api.test/a https://files.test/b https://files.test/c", none},
		{"https://api.test/a https://files.test/b https://api.test/c", none},
		{"https://api.test/a https://api.test:8443/b", "Accept Cookie Idempotency-Key"},
		{"https://api.test/a https://files.api.test/b", "Accept Cookie Idempotency-Key"},
	} {
		urls := strings.Fields(c.urls)
		var last http.Header
		api := newAPI(func(r *http.Request, n int) (*http.Response, error) {
			if last = r.Header; n+1 < len(urls) {
				return canned(307, "Location: "+urls[n+1], ""), nil
			}
			return canned(204, "", ""), nil
		})
		req := request("POST", urls[0]+"?key=secret", "x", "Accept", "a", "Authorization", "b", "Cookie", "c=d", keyHeader, "e", "X-Anything", "f")
		if _, err := (&http.Client{Transport: &Transport{Base: api}}).Do(req); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(slices.Sorted(maps.Keys(last)), " "); got != c.want || len(req.Header) != 5 {
			t.Errorf("%s: the last got %s, want %s", c.urls, got, c.want)
		}
	}
}

func TestACredentialThatIsSetForAnotherOriginReachesIt(t *testing.T) {
	var got string
	api := newAPI(func(r *http.Request, n int) (*http.Response, error) {
		got = r.Header.Get("X-Api-Key")
		return canned([]int{302, 204}[n], "Location: https://files.test/", ""), nil
	})
	c := &http.Client{Transport: &Transport{Base: api}, CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		r.Header.Set("X-Api-Key", "theirs")
		return nil
	}}
	if _, err := c.Do(request("GET", "/", "", "X-Api-Key", "ours")); err != nil || got != "theirs" {
		t.Errorf("got %q, %v", got, err)
	}
}
