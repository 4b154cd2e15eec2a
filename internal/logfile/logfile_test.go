package logfile

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	noon   = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC).UnixMicro()
	tenant = Value{Header, "X-Tenant", "acme"}
	wanted = Options{Fields: map[string]Value{"http_x_tenant": tenant, "remote_user": {Kind: Attribute, Name: "user"}}}
)

func readAll(t testing.TB, texts ...string) (entries []Entry, skips []Skip) {
	t.Helper()
	var sources []Source
	for _, text := range texts {
		sources = append(sources, Source{"log", strings.NewReader(text)})
	}
	if err := Read(sources, wanted, func(s Skip) { skips = append(skips, s) }, func(batch []Entry) error {
		entries = append(entries, batch...)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return entries, skips
}

const (
	commonLine   = `192.0.2.1 - - [02/Jan/2027:13:00:00 +0100] "GET /a?b=c HTTP/1.1" 200 5`
	combinedLine = commonLine + ` "-" "agent \"x\" 1.0"`
)

var forms = map[string]func(e *Entry){
	commonLine: func(*Entry) {},
	strings.Replace(commonLine, "- -", `- ""`, 1):      func(*Entry) {},
	combinedLine + ` "-" 431 1207`:                     func(*Entry) {},
	"api.example:443 " + commonLine:                    func(e *Entry) { e.Host = "api.example:443" },
	strings.Replace(commonLine, "- -", "- ann lee", 1): func(e *Entry) { e.Values = []Value{{Attribute, "user", "ann lee"}} },
	strings.Replace(commonLine, "/a", `/\x22\"`, 1):    func(e *Entry) { e.Target = `/""?b=c` },
	combinedLine + " 431 2.500 2.400":                  func(e *Entry) { e.At, e.Lasted, e.Timed = noon-2e6, 2500*time.Millisecond, true },
	combinedLine + ` "0.250"`:                          func(e *Entry) { e.Lasted, e.Timed = 250*time.Millisecond, true },
	combinedLine + " 2500000":                          func(e *Entry) { e.Lasted, e.Timed, e.Guessed = 2500*time.Millisecond, true, true },
	combinedLine + ` urt="0.1" rt=0.250 http_x_tenant="acme"`: func(e *Entry) {
		e.Lasted, e.Timed, e.Values = 250*time.Millisecond, true, []Value{tenant}
	},
	`{"time_iso8601":"2027-01-02T12:00:00+00:00","msec":"1798891200.250","remote_addr":"192.0.2.1","request":"GET /a?b=c HTTP/1.1","status":"200","request_time":"0.250","http_x_tenant":"acme"}`: func(e *Entry) {
		e.Coarse, e.Lasted, e.Timed, e.Values = false, 250*time.Millisecond, true, []Value{tenant}
	},
	strings.Replace(commonLine, "- -", `- \xC3\xA9`, 1) + ` http_x_tenant="\x61cme"`:                           func(e *Entry) { e.Values = []Value{{Attribute, "user", "é"}, tenant} },
	`{"time":"2027-01-02 12:00:00","ip":"192.0.2.1","method":"GET","uri":"/5% off","args":"b=c","status":200}`: func(e *Entry) { e.Target = "/5%25%20off?b=c" },
	"2027/01/02 12:00:01.500\t\x1b[34mINFO\x1b[0m\thttp.log.access\thandled request\t" +
		`{"request": {"remote_ip": "192.0.2.1", "method": "GET", "uri": "/a?b=c", "headers": {"X-Tenant": ["REDACTED"]}}, "duration": 1.5, "status": 200}`: func(e *Entry) {
		e.Coarse, e.Lasted, e.Timed = false, 1500*time.Millisecond, true
	},
	`{"time":"2027-01-02 12:00:00","remoteIP":"192.0.2.1","method":"GET","request":"/a","query":"?b=c","status":"200"}`: func(*Entry) {},
	`{"ts":1798891201.5,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","host":"h","uri":"/a?b=c","headers":{"X-Tenant":["acme"],"Accept":["*/*"]}},"duration":1.5,"status":200}`: func(e *Entry) {
		e.Coarse, e.Host, e.Lasted, e.Timed, e.Values = false, "h", 1500*time.Millisecond, true, []Value{tenant}
	},
	`{"weir":1,"time":"2027-01-02T12:00:00Z","method":"GET","path":"/a","query":"b=c","ip":"192.0.2.1","attributes":{"tenant":"acme"},"status":200,"outcome":"admitted","duration_ms":1.5,"cost":{"tokens":7}}`: func(e *Entry) {
		e.Own, e.Coarse, e.Lasted, e.Timed, e.Values = true, false, 1500*time.Microsecond, true, []Value{{Attribute, "tenant", "acme"}, {Cost, "tokens", "7"}}
	},
}

func TestEachFormOfALine(t *testing.T) {
	for line, adjust := range forms {
		want := Entry{At: noon, Coarse: true, Method: "GET", Target: "/a?b=c", Peer: "192.0.2.1", Status: 200}
		adjust(&want)
		if got, skips := readAll(t, line); !reflect.DeepEqual(got, []Entry{want}) {
			t.Errorf("%s\n got %+v %v\nwant %+v", line, got, skips, want)
		}
	}
}

func TestUnreadableLinesAreCountedAndTheRestKept(t *testing.T) {
	entries, skips := readAll(t, "\ufeff"+strings.Join([]string{
		commonLine, "", "junk?token=secret", strings.Replace(commonLine, "GET /a?b=c HTTP/1.1", `\x16\x03`, 1),
		strings.Replace(commonLine, "Jan", "Foo", 1), `{"ts":1798891201,"msg":"started"}`, `{"ts":17988`, strings.Repeat("x", 3<<20), commonLine,
	}, "\r\n"))
	var got []string
	for _, s := range skips {
		got = append(got, fmt.Sprint(s.Line, " ", s.Reason))
	}
	want := []string{"3 it is in neither", "4 it has no request", "5 it has no time", "6 it has no request", "7 its JSON is cut", "8 it is longer"}
	if len(entries) != 2 || !slices.EqualFunc(got, want, strings.HasPrefix) || skips[0].Text != "junk" {
		t.Errorf("read %d entries, and skipped %q", len(entries), got)
	}
}

func TestALineMayBeJustOneMiB(t *testing.T) {
	line := strings.Replace(commonLine, "/a", "/a"+strings.Repeat("a", longestLine-len(commonLine)), 1)
	for _, ending := range []string{"", "\n", "\r\n"} {
		if entries, skips := readAll(t, line+ending, line+"0"+ending); len(entries) != 1 || len(skips) != 1 {
			t.Errorf("ending in %q: read %d entries, and skipped %v", ending, len(entries), skips)
		}
	}
}

func zipped(text string) string {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

func TestLogsAreMergedInOrderOfArrival(t *testing.T) {
	rng, logs := rand.New(rand.NewPCG(1, 2)), [2]strings.Builder{}
	const lines = 2*Reach + 5000
	for i := range lines {
		fmt.Fprintf(&logs[2*i/lines], `{"time":%d,"method":"GET","path":"/"}`+"\n", noon+int64(i+rng.IntN(2000)))
	}
	entries, _ := readAll(t, logs[1].String(), zipped(logs[0].String()))
	if len(entries) != lines || !slices.IsSortedFunc(entries, func(a, b Entry) int { return int(a.At - b.At) }) {
		t.Errorf("%d entries, or not in order", len(entries))
	}
}

func TestGzipThatIsCutShortIsAnError(t *testing.T) {
	text := zipped(strings.Repeat(commonLine+"\n", 100))
	err := Read([]Source{{"log.gz", strings.NewReader(text[:len(text)-9])}}, wanted, func(Skip) {}, func([]Entry) error { return nil })
	if err == nil || !strings.HasPrefix(err.Error(), "log.gz:") {
		t.Errorf("got %v", err)
	}
}

func TestEntriesDoNotKeepTheirLinesInMemory(t *testing.T) {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	log := strings.Repeat(commonLine+` "-" "`+strings.Repeat("x", 8000)+"\"\n", 1000)
	before := live()
	entries, _ := readAll(t, log)
	if kept := live() - before; len(entries) != 1000 || kept > int64(len(log))/8 {
		t.Errorf("%d entries keep %d bytes", len(entries), kept)
	}
	runtime.KeepAlive(entries)
	runtime.KeepAlive(log)
}

func FuzzLine(f *testing.F) {
	for line := range forms {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		p, e := parser{Options: wanted}, Entry{}
		if line != "" && p.parse(line, &e) == nil && (e.At <= 0 || e.At > 1e16 || e.Lasted < 0 || e.Lasted > longestCall || e.Target == "") {
			t.Errorf("read %+v", e)
		}
	})
}
