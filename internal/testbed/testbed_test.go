package testbed

import (
	"io"
	"net/http"
	"testing"
)

func TestNginxServesUntilItsTestEnds(t *testing.T) {
	var url string
	t.Run("running", func(t *testing.T) {
		url = Nginx(t, 1, "", `return 200 "hello";`)
		resp, err := http.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); string(body) != "hello" {
			t.Errorf("got %q", body)
		}
	})
	if resp, err := http.Get(url); err == nil {
		resp.Body.Close()
		t.Error("nginx outlived its test")
	}
}
