package main

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func init() { rows["simulate"] = simulateRow }

const simulatedPolicy = `
attributes: {tenant: {header: X-Tenant, trust: client}}
limits:
  calls: {per: [ip], bucket: {rate: 60/1m, burst: 20}, on_failure: open}
  time: {per: [tenant], unit: time, bucket: {rate: 1000ms/s, burst: 1m}, on_failure: open}
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: /v1/, limits: [calls, time]}`

// logFormats take the time, the address, the item, the seconds that it took and the tenant.
var logFormats = []struct{ name, stamp, line string }{
	{"combined", "02/Jan/2006:15:04:05 -0700", `%[2]s - - [%[1]s] "GET /v1/items/%[3]d HTTP/1.1" 200 512 "-" "Mozilla/5.0 (X11; Linux x86_64)" rt=%.3[4]f http_x_tenant=t%[5]d`},
	{"nginx.json", time.RFC3339, `{"time_iso8601":%q,"remote_addr":%q,"request":"GET /v1/items/%d HTTP/1.1","status":200,"request_time":%.3f,"http_x_tenant":"t%d"}`},
	{"caddy.json.gz", time.RFC3339Nano, `{"level":"info","ts":%q,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":%q,"proto":"HTTP/1.1","method":"GET","host":"api.example",` +
		`"uri":"/v1/items/%d","headers":{"User-Agent":["curl/8.5.0"],"Accept":["*/*"],"X-Tenant":["t%[5]d"]}},"bytes_read":0,"duration":%.6[4]f,"size":512,"status":200,"resp_headers":{"Server":["Caddy"]}}`},
	{"weir.json", time.RFC3339Nano, `{"weir":1,"time":%q,"method":"GET","host":"api.example","path":"/v1/items/%[3]d","ip":%[2]q,"attributes":{"tenant":"t%[5]d"},"route":"/v1/","status":200,"outcome":"admitted","duration_ms":%.3[4]f,"cost":{"time":%.3[4]f}}`},
}

// writeLog writes 1,000 requests a second, from 65,536 addresses and 200 tenants, some much busier than others.
func writeLog(r *run, path, stamp, line string, lines int) {
	f, err := os.Create(path)
	r.check(err)
	var out io.WriteCloser = f
	if filepath.Ext(path) == ".gz" {
		out, _ = gzip.NewWriterLevel(f, gzip.BestSpeed)
		defer f.Close()
	}
	w, rng, start := bufio.NewWriter(out), rand.New(rand.NewPCG(1, 2)), time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)
	for i := range lines {
		caller := rng.IntN(1 + rng.IntN(1+rng.IntN(1<<16)))
		fmt.Fprintf(w, line+"\n", start.Add(time.Duration(i)*time.Millisecond).Format(stamp), fmt.Sprintf("198.18.%d.%d", caller>>8, caller&255), rng.IntN(1e6), rng.ExpFloat64()/10, caller%200)
	}
	r.check(w.Flush())
	r.check(out.Close())
}

func simulateRow(r *run) {
	dir := r.TempDir()
	testbed.WriteFile(r, dir, "weir.yaml", simulatedPolicy)
	measure := func(name, stamp, line string, lines int) {
		writeLog(r, filepath.Join(dir, name), stamp, line, lines)
		cmd := testbed.Command(r, dir, "simulate", name, "--json")
		start := time.Now()
		out, err := cmd.Output()
		took := time.Since(start)
		var report struct{ Requests, Refused int }
		if r.check(err); json.Unmarshal(out, &report) != nil || report.Requests != lines {
			r.Fatalf("%s: read %d of %d lines", name, report.Requests, lines)
		}
		rate := float64(lines) / took.Seconds()
		r.Logf("%s, %d lines: %s lines/s, target 500000 %s; peak %d MB; %d refused", name, lines, figure(rate), r.verdict(rate >= 500_000),
			cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10, report.Refused)
	}
	fmt.Printf("\n%s: the whole command, under limits on calls and time\n", r.name)
	for _, f := range logFormats {
		measure(f.name, f.stamp, f.line, 500_000)
	}
	measure(logFormats[0].name, logFormats[0].stamp, logFormats[0].line, 5_000_000)
}
