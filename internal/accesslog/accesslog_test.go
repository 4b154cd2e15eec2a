package accesslog

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
)

const sample = `
observe: {show: [region]}
attributes:
  tenant:  {header: X-Tenant, trust: client}
  key:     {query: api_key}
  region:  {header: X-Region, trust: client}
  session: {cookie: sid}
  code:    {path: code}
limits:
  calls:  {per: [tenant, region], window: {limit: 1, period: 1m}, on_failure: open}
  keys:   {per: [key, session, code], window: {limit: 99, period: 1m}, on_failure: open}
  tokens: {per: [tenant], unit: tokens, hold: 10, window: {limit: 900, period: 1m}, on_failure: open}
  trial:  {per: [tenant], unit: tokens, hold: 10, window: {limit: 5, period: 1m}, on_failure: open, shadow: true}
routes:
  - {name: chat, match: POST /chat, query: {v: "2"}, limits: [calls, tokens, trial]}
  - {match: "POST /hook/${HOOK}", query: {t: "${HOOK}"}, limits: [keys]}
  - {match: "GET /reset/{code}", limits: [keys]}
  - {match: /a-long-literal-segment/, limits: [keys]}
`

// lines returns a function that sends a request through a gate, and gives its line with every alias as ~.
func lines(t *testing.T) func(line string, headers ...string) string {
	p, err := policy.Parse([]byte(sample), "")
	if err != nil {
		t.Fatal(err)
	}
	var last []byte
	scribe := &Scribe{Salt: alias.NewSalt("")}
	g, err := gate.New(p, gate.Options{Report: func(r *gate.Report) { last, _ = json.Marshal(scribe.Entry(r)) }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	h := g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(1500 * time.Microsecond)
		w.Header().Set("Weir-Cost", "tokens=150")
		w.WriteHeader(http.StatusCreated)
	}))
	return func(line string, headers ...string) string {
		method, target, _ := strings.Cut(line, " ")
		r := httptest.NewRequest(method, target, nil)
		for i := 0; i < len(headers); i += 2 {
			r.Header.Set(headers[i], headers[i+1])
		}
		h.ServeHTTP(httptest.NewRecorder(), r)
		return regexp.MustCompile(`~[0-9a-f]{16}`).ReplaceAllString(string(last), "~")
	}
}

func TestALineSaysWhatHappenedAndWhatItCost(t *testing.T) {
	t.Setenv("HOOK", "hunter2")
	synctest.Test(t, func(t *testing.T) {
		send := lines(t)
		const same = `"method":"POST","host":"example.com","path":"/chat","query":"v=2","ip":"192.0.2.1","attributes":{"region":"eu","tenant":"a\"b"},"route":"chat",`
		for _, want := range []string{
			`{"weir":1,"time":"2000-01-01T00:00:00Z",` + same + `"status":201,"outcome":"admitted","shadow":["trial"],"duration_ms":1.5,"cost":{"time":1.5,"tokens":150}}`,
			`{"weir":1,"time":"2000-01-01T00:00:00.0015Z",` + same + `"status":429,"outcome":"rate_limited","limit":"calls","retry_after_ms":59998.5,"duration_ms":0,"request_id":"r1"}`,
		} {
			if got := send("POST /chat?v=2&other=1", "X-Tenant", `a"b`, "X-Region", "eu", "X-Request-Id", "r1"); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		}
	})
}

func TestNoLineHoldsASecret(t *testing.T) {
	t.Setenv("HOOK", "hunter2")
	send := lines(t)
	for line, want := range map[string]string{
		"GET /a-long-literal-segment/7?api_key=hunter2&token=hunter2": `"path":"/a-long-literal-segment/7","ip":"192.0.2.1","attributes":{"key":"~","session":"~"}`,
		"GET /a-long-literal-segment/hunter2-is-a-long-token":         `"path":"/a-long-literal-segment/~"`,
		"GET /a-long-literal-segment/x;s=hunter3":                     `"path":"/a-long-literal-segment/~"`,
		"POST /hook/hunter2?t=hunter2":                                `"path":"/hook/~","query":"t=%24%7BHOOK%7D"`,
		"PUT /hook/HUNTER%32":                                         `"path":"/hook/~"`,
		"GET /a-long-literal-segment/v2/getUser/493817/xK3f9a/a@b.eu": `"path":"/a-long-literal-segment/v2/getUser/~/~/~"`,
		"GET /reset/hunter3":                                          `"path":"/reset/~"`,
		"PUT //Reset/hunter3/more":                                    `"path":"//Reset/~/more"`,
		"GET http://ann:hunter2@example.com/weir_sk_hunter":           `"path":"/~"`,
		"POST /chat?v=2":                                              `"tenant":"~"`,
	} {
		got := send(line, "Cookie", "sid=hunter4", "Authorization", "Bearer hunter5", "X-Tenant", "weir_sk_hunter6")
		if !strings.Contains(got, want) || strings.Contains(strings.ToLower(got), "hunter") {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestARotatedFileIsOpenedAfresh(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	synctest.Test(t, func(t *testing.T) {
		f, err := Open(path, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		f.Write(&Entry{Path: "/before"})
		time.Sleep(time.Second)
		if err := os.Rename(path, path+".1"); err != nil {
			t.Fatal(err)
		}
		f.Reopen()
		f.Write(&Entry{Path: "/after"})
		f.Close()
		for name, want := range map[string]string{path + ".1": "/before", path: "/after"} {
			if text, _ := os.ReadFile(name); strings.Count(string(text), "\n") != 1 || !strings.Contains(string(text), want) {
				t.Errorf("%s holds %q", name, text)
			}
		}
	})
}

// A smallDisk has room for so many more bytes.
type smallDisk struct {
	io.WriteCloser
	room int
}

func (d *smallDisk) Write(p []byte) (int, error) {
	n, err := d.WriteCloser.Write(p[:min(len(p), d.room)])
	if d.room -= n; n < len(p) {
		err = syscall.ENOSPC
	}
	return n, err
}

func TestALineTornByAFullDiskSpoilsNoOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	if err := os.WriteFile(path, []byte(`{"left by a kill`), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		f, err := Open(path, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		disk := &smallDisk{WriteCloser: f.out.file}
		f.out.file = disk
		for _, disk.room = range []int{1000, 7, 0, 1000} {
			f.Write(&Entry{})
			time.Sleep(time.Second)
			synctest.Wait()
		}
		f.Close()
		text, _ := os.ReadFile(path)
		whole, _ := json.Marshal(&Entry{})
		if want := `{"left by a kill` + "\n" + string(whole) + "\n" + `{"weir"` + "\n" + string(whole) + "\n"; string(text) != want || f.Dropped() != 2 {
			t.Errorf("%d dropped, and the file holds\n%s", f.Dropped(), text)
		}
	})
}
