package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestTenantWhoSpendsItsWordsIsRefusedAlone(t *testing.T) {
	gate, err := newGate()
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	for i, step := range []struct {
		tenant      string
		words, want int
	}{{"acme", 3, 200}, {"acme", 990, 200}, {"acme", 1, 429}, {"globex", 1, 200}} {
		r, w := httptest.NewRequest(http.MethodPost, "/count", strings.NewReader(strings.Repeat("word ", step.words))), httptest.NewRecorder()
		r.SetBasicAuth(step.tenant, "open-sesame")
		if newAPI(gate).ServeHTTP(w, r); w.Code != step.want {
			t.Fatalf("step %d: got %d %s, want %d", i, w.Code, w.Body, step.want)
		}
	}
}
