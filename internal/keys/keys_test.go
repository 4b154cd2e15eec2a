package keys

import (
	"crypto/sha256"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestEverySpellingOfAKeyIsTheSameKey(t *testing.T) {
	for _, c := range []struct {
		authorization, apiKey []string
		want                  string
		ok                    bool
	}{
		{[]string{"Bearer sk_a"}, nil, "sk_a", true},
		{[]string{" bEARER \t sk_a "}, nil, "sk_a", true},
		{nil, []string{" sk_a", "sk_a", ""}, "sk_a", true},
		{[]string{"Bearer sk_a"}, []string{"sk_a"}, "sk_a", true},
		{[]string{"Bearer upstream-token"}, []string{"sk_a"}, "sk_a", true},
		{[]string{"Basic abc", "Bearer sk_a"}, []string{""}, "sk_a", true},
		{[]string{"Bearersk_a"}, nil, "", true},
		{[]string{"Bearer "}, nil, "", true},
		{[]string{"Bearer sk_b"}, []string{"sk_a"}, "", false},
		{[]string{"Bearer sk_a", "Bearer sk_b"}, nil, "", false},
		{nil, []string{"sk_a", "sk_b"}, "", false},
	} {
		got, ok := Presented(http.Header{"Authorization": c.authorization, "X-Api-Key": c.apiKey}, "sk_")
		if ok != c.ok || ok && got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, ok)
		}
	}
}

func TestAKeyIsFoundInsideBasicCredentials(t *testing.T) {
	for _, pair := range [][2]string{{"sk_a", ""}, {"api", "sk_a"}, {"ann", "password"}} {
		r := http.Request{Header: http.Header{}}
		r.SetBasicAuth(pair[0], pair[1])
		if got := Holds(r.Header["Authorization"], func(s string) bool { return s == "sk_a" }); got != (pair[0] != "ann") {
			t.Errorf("%v: got %v", pair, got)
		}
	}
}

// Whatever is accepted as the key must also be found when it is time to strip it.
func FuzzAPresentedKeyIsFoundAgain(f *testing.F) {
	f.Add("Bearer  a b", "")
	f.Add("bearer\tk", "Bearer k")
	f.Fuzz(func(t *testing.T, authorization, apiKey string) {
		h := http.Header{"Authorization": {authorization}, "X-Api-Key": {apiKey}}
		secret, _ := Presented(h, "sk_")
		from := Headers[0]
		if strings.TrimSpace(apiKey) != "" {
			from = Headers[1]
		}
		if secret != "" && !Holds(h[from], func(s string) bool { return s == secret }) {
			t.Errorf("%q would reach the upstream", secret)
		}
	})
}

func TestSecretsAndIDsHaveTheirForms(t *testing.T) {
	secret := NewSecret("shop_")
	if !regexp.MustCompile(`^shop_[0-9a-f]{64}$`).MatchString(secret) || secret == NewSecret("shop_") || IsID(secret) {
		t.Errorf("got %s", secret)
	}
	for _, s := range []string{secret, strings.Repeat(secret, 9)} {
		if Hash(s) != sha256.Sum256([]byte(s)) {
			t.Errorf("the hash of %d bytes is not their SHA-256", len(s))
		}
	}
	now := time.Now()
	for i := range 100 {
		a, b := NewID(now.Add(time.Duration(i)*time.Millisecond)), NewID(now.Add(time.Duration(i+1)*time.Millisecond))
		if !IsID(a) || a >= b {
			t.Fatalf("%s came before %s", a, b)
		}
	}
}
