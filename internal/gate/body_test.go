package gate

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/policy"
)

func TestABodyReadForAnAttributeHoldsTheBudgetOnlyUntilItsCallEnds(t *testing.T) {
	p, err := policy.Parse([]byte(`
sizes: {attribute_body: 64KiB, attribute_bodies: 64KiB}
attributes: {account: {form: account}}
limits: {login: {per: [account], bucket: {rate: 100/s}, on_failure: closed}}
routes: [{match: /, limits: [login]}]`), "")
	if err != nil {
		t.Fatal(err)
	}
	g, err := New(p, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	send := func(next func()) *httptest.ResponseRecorder {
		w, body := httptest.NewRecorder(), strings.NewReader("account=ann&x="+strings.Repeat("x", 60_000))
		defer func() { _ = recover() }()
		g.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { next() })).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", body))
		return w
	}
	var during *httptest.ResponseRecorder
	send(func() {
		during = send(func() {})
		panic(http.ErrAbortHandler)
	})
	if during.Code != http.StatusServiceUnavailable || during.Header().Get("Retry-After") == "" {
		t.Errorf("beside an unread body: %d, %v", during.Code, during.Header())
	}
	if after := send(func() {}); after.Code != http.StatusOK {
		t.Errorf("after its handler panicked: %d", after.Code)
	}
}
