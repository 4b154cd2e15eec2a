package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const gigabyte = 1_000_000_000

// zeros is an endless body that costs nothing to make.
type zeros struct{}

func (zeros) Read(b []byte) (int, error) { return len(b), nil }

// pour copies in large pieces, so that the two ends cost little beside what is between them.
func pour(to io.Writer, from io.Reader) int64 {
	n, _ := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10)) // the caller checks n
	return n
}

// bulkAPI sends a gigabyte to a GET of /bulk, and answers any other request with the size of its body.
func bulkAPI(r *run) string {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodGet && request.URL.Path == "/bulk" {
			w.Header().Set("Content-Length", strconv.Itoa(gigabyte))
			pour(w, io.LimitReader(zeros{}, gigabyte))
		} else {
			fmt.Fprint(w, pour(io.Discard, request.Body))
		}
	}))
	r.Cleanup(api.Close)
	return api.URL
}

func init() {
	rows["proxy-small-body"] = func(r *run) {
		api := sampleAPI(r)
		script := testbed.WriteFile(r, r.TempDir(), "post.lua", fmt.Sprintf("wrk.method, wrk.body = %q, %q", http.MethodPost, strings.Repeat("x", 100)))
		load := func(name, url string) contender { return r.wrk(name, url, false, 0, "-s", script) }
		r.compare("a POST of 100 B, wrk -t1 -c64", perSecond,
			load("weir", weirProxy(r, api, 1_000_000, "s")),
			load("Traefik, "+tunedGC, traefikProxy(r, api, 1_000_000, "s", tunedGC, false)),
			load("Traefik fastProxy, "+tunedGC, traefikProxy(r, api, 1_000_000, "s", tunedGC, true)),
			load("nginx", nginxProxy(r, api, 1_000_000, "s")))
	}
	rows["proxy-large-body"] = func(r *run) {
		api := bulkAPI(r)
		weir := testbed.Serve(r, fmt.Sprintf(oneLimitPolicy, api, "ip", everyPath))
		traefik := traefikProxy(r, api, 1_000_000, "s", tunedGC, false)
		nginx := nginxProxy(r, api, 1_000_000, "s", "client_max_body_size 0; client_body_buffer_size 256k; proxy_request_buffering off; proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;")
		for _, method := range []string{http.MethodGet, http.MethodPut} {
			through := func(name, url string) contender {
				return contender{name: name, measure: func() float64 { return r.moveGigabyte(method, url+"/bulk") }}
			}
			r.compare("a "+method+" of 1 GB", unit{"MB/s", false}, through("weir", weir.URL), through("Traefik, "+tunedGC, traefik), through("nginx, unbuffered", nginx))
		}
		r.atMost("Weir's peak memory", r.memory(weir.Pid(), "VmHWM"), 128, "MiB")
	}
}

// moveGigabyte returns the megabytes a second of one download or upload.
func (r *run) moveGigabyte(method, url string) float64 {
	request, err := http.NewRequest(method, url, nil)
	r.check(err)
	if method == http.MethodPut {
		request.Body, request.ContentLength = io.NopCloser(io.LimitReader(zeros{}, gigabyte)), gigabyte
	}
	start := time.Now()
	response, err := http.DefaultClient.Do(request)
	r.check(err)
	defer response.Body.Close()
	var moved int64
	if method == http.MethodGet {
		moved = pour(io.Discard, response.Body)
	} else {
		_, _ = fmt.Fscan(response.Body, &moved)
	}
	if moved != gigabyte {
		r.Fatalf("%s %s moved %d bytes, with status %s", method, url, moved, response.Status)
	}
	return gigabyte / 1e6 / time.Since(start).Seconds()
}
