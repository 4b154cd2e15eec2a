package token

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func asPEM(public any) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(public))}))
}

func asJWK(id string, public any) string {
	return string(must(json.Marshal(must(jwkset.NewJWKFromKey(public, jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: id}})).Marshal())))
}

func verifier(source, algorithms string) (*Verifier, error) {
	return New(must(policy.Parse([]byte(`
jwt: {issuer: me, audience: api, algorithms: [`+algorithms+`], `+source+`}
attributes: {tenant: {jwt_claim: org.id}, tier: {jwt_claim: "https://example.com/plan"}}
routes: [{match: /, auth: jwt, limits: []}]`), "")), nil, slog.New(slog.DiscardHandler))
}

func fileVerifier(t *testing.T, text, algorithms string) (*Verifier, error) {
	return verifier("key_file: "+testbed.WriteFile(t, t.TempDir(), "key", text), algorithms)
}

// sign makes a good token, but for changes. A nil value leaves a claim out.
func sign(method jwt.SigningMethod, key any, id string, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"iss": "me", "aud": []string{"web", "api"}, "sub": "ann", "exp": time.Now().Add(100 * time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, v any) bool { return v == nil })
	token := jwt.NewWithClaims(method, claims)
	if id != "" {
		token.Header["kid"] = id
	}
	return must(token.SignedString(key))
}

func TestIssuerAudienceAlgorithmAndTimesArePinned(t *testing.T) {
	key, es256 := newKey(), jwt.SigningMethodES256
	other := must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	file := asPEM(&key.PublicKey) + asPEM(&other.PublicKey)
	v := must(fileVerifier(t, file, "ES256, HS256"))
	with := func(name string, value any) string { return sign(es256, key, "", jwt.MapClaims{name: value}) }
	for _, c := range [][2]string{
		{with("iss", "you"), "issuer"},
		{with("iss", nil), "iss"},
		{with("aud", "web"), "audience"},
		{with("aud", nil), "aud"},
		{with("exp", nil), "exp"},
		{with("exp", time.Now().Unix()-1), "expired"},
		{with("nbf", time.Now().Unix()+3600), "not valid yet"},
		{with("sub", nil), "no user"},
		{with("sub", "a\r\nWeir-Tier: pro"), "control"},
		{sign(es256, newKey(), "", nil), "signature"},
		{sign(jwt.SigningMethodES384, other, "", nil), "algorithm"},
		{sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "", nil), "algorithm"},
		{sign(jwt.SigningMethodHS256, []byte(strings.TrimSpace(file)), "", nil), "signing key"},
		{"weir_sk_abc", "not a JWT"},
	} {
		for range 2 { // the second time it may be remembered
			if _, err := v.Verify(t.Context(), c[0], time.Now()); err == nil || !strings.Contains(err.Error(), c[1]) {
				t.Errorf("got %v, want %q", err, c[1])
			}
		}
	}

	good := sign(es256, key, "any", jwt.MapClaims{"org": map[string]any{"id": int64(9007199254740993)}, "https://example.com/plan": "pro", "scp": []string{"a", "b c", "d"}})
	c := must(v.Verify(t.Context(), good, time.Now()))
	if c.User != "ann" || c.Scopes != "a d" || c.Values["tenant"] != "9007199254740993" || c.Values["tier"] != "pro" {
		t.Errorf("got %+v", c)
	}
	brief := with("exp", time.Now().Unix()+3600)
	must(v.Verify(t.Context(), brief, time.Now()))
	if _, err := v.Verify(t.Context(), brief, time.Now().Add(time.Hour)); !errors.Is(err, errExpired) {
		t.Errorf("a remembered token outlived its expiry: %v", err)
	}
}

func TestKeyFilesInEachForm(t *testing.T) {
	ec, big, secret := newKey(), must(rsa.GenerateKey(rand.Reader, 2048)), strings.Repeat("s", 32)
	edPublic, ed, _ := ed25519.GenerateKey(nil)
	for _, c := range []struct {
		text   string
		method jwt.SigningMethod
		key    any
	}{
		{"\ufeff" + strings.ReplaceAll(asPEM(&big.PublicKey), "\n", "\r\n"), jwt.SigningMethodRS256, big},
		{asJWK("", &big.PublicKey), jwt.SigningMethodPS256, big},
		{`{"keys": [{"kty": "new"}, 7, ` + asJWK("", &ec.PublicKey) + `]}`, jwt.SigningMethodES256, ec},
		{asPEM(edPublic), jwt.SigningMethodEdDSA, ed},
		{secret + "\r\n", jwt.SigningMethodHS256, []byte(secret)},
	} {
		if _, err := must(fileVerifier(t, c.text, c.method.Alg())).Verify(t.Context(), sign(c.method, c.key, "", nil), time.Now()); err != nil {
			t.Errorf("%s: %v", c.method.Alg(), err)
		}
	}
	private := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(ec))}))
	for text, algorithms := range map[string]string{"short": "HS256", secret: "HS256, RS256", asPEM(&ec.PublicKey): "HS256", private: "ES256", "": "ES256"} {
		if _, err := fileVerifier(t, text, algorithms); err == nil || !strings.Contains(err.Error(), "key_file") {
			t.Errorf("%.30q for %s: %v", text, algorithms, err)
		}
	}
}

func TestAJWKSIsFollowedThroughRotationAndOutage(t *testing.T) {
	var published atomic.Value
	var fetches atomic.Int64
	published.Store("")
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		if keys := published.Load().(string); keys != "" {
			_, _ = w.Write([]byte(`{"keys": [` + keys + `]}`))
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer issuer.Close()
	a, b := newKey(), newKey()
	tokenA, tokenB := sign(jwt.SigningMethodES256, a, "a", nil), sign(jwt.SigningMethodES256, b, "b", nil)
	v := must(verifier("jwks: "+issuer.URL, "ES256"))
	// after says what becomes of a token once the last attempt to read the keys is so old.
	after := func(age time.Duration, token string, want error) {
		t.Helper()
		if _, err := v.Verify(t.Context(), token, v.source.state.Load().tried.Add(age)); !errors.Is(err, want) {
			t.Errorf("after %v: got %v, want %v", age, err, want)
		}
	}
	const unknown = rejection("its signing key is unknown")

	<-v.source.refresh()
	after(0, tokenA, ErrUnavailable)
	published.Store(asJWK("a", &a.PublicKey))
	after(3*time.Second, tokenA, nil)
	before := fetches.Load()
	for range 50 {
		after(time.Second, tokenB, unknown)
	}
	if fetches.Load() != before {
		t.Error("unknown key IDs each caused a fetch")
	}
	published.Store(asJWK("a", &a.PublicKey) + "," + asJWK("b", &b.PublicKey))
	after(3*time.Second, tokenB, nil)
	after(0, tokenA, nil)
	published.Store(asJWK("b", &b.PublicKey))
	after(11*time.Minute, tokenA, unknown)
	published.Store("")
	after(50*time.Minute, tokenB, nil)
	after(70*time.Minute, tokenB, ErrUnavailable)
}

func FuzzKeyFiles(f *testing.F) {
	f.Add([]byte(asJWK("a", &newKey().PublicKey)))
	f.Add([]byte(asPEM(&newKey().PublicKey)))
	f.Add([]byte(`{"keys":[{"kty":"RSA","n":"AQAB","e":"AQAB"},{"kty":"oct","k":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"},{"kty":"OKP","crv":"Ed25519","x":"AA"}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		_, _ = parseKeys(text, &policy.JWT{KeyFile: "key", Algorithms: []string{"RS256", "HS256"}})
		if s, _ := parseKeys(text, &policy.JWT{}); len(s.matching("", "HS256").Keys) > 0 {
			t.Error("a shared secret was taken from a public URL")
		}
	})
}
