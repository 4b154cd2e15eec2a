package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/testbed"
)

// egressStreams is what fits in 20,000 open files, at two for each stream.
const egressStreams = 9000

// Egress has no peer, so it stands beside a direct call, which has one hop fewer.
func init() {
	rows["egress-small-body"] = func(r *run) {
		api := sampleAPI(r)
		_, url := startEgress(r, api)
		script := fmt.Sprintf("wrk.method, wrk.body = %q, %q", http.MethodPost, strings.Repeat("x", 100))
		r.compare("a POST of 100 B, wrk -t1 -c64", perSecond, r.scripted("weir egress", url, script), r.scripted("direct", api, script))
	}
	rows["egress-large-body"] = func(r *run) {
		api := bulkAPI(r)
		egress, url := startEgress(r, api)
		for _, method := range []string{http.MethodGet, http.MethodPut} {
			through := func(name, url string) contender {
				return contender{name: name, measure: func() float64 { return r.moveGigabyte(method, url+"/bulk") }}
			}
			r.compare("a "+method+" of 1 GB", unit{"MB/s", false}, through("weir egress", url), through("direct", api))
		}
		r.atMost("egress's peak memory", r.memory(egress.Pid(), "VmHWM"), 128, "MiB")
	}
	rows["egress-streams"] = func(r *run) {
		fmt.Printf("\n%s: %d event streams, HTTP/1 on both sides\n", r.name, egressStreams)
		source := newEventSource(r)
		egress, url := startEgress(r, source.url)
		r.holdStreams("weir egress", egress, url, 1, source, egressStreams)
		source = newEventSource(r)
		r.holdStreams("direct", nil, source.url, 1, source, egressStreams)
	}
}

func startEgress(r *run, api string) (*testbed.Process, string) {
	p := testbed.Start(r, testbed.Command(r, r.TempDir(), "egress", "--listen", "127.0.0.1:0", "--upstream", api))
	return p, p.AwaitOutput(`url=(\S+)`)[1]
}
