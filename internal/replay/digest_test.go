package replay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weir/weir/internal/policy"
)

type request struct{ method, target, kind, body string }

func (q request) digest(t testing.TB) (Digest, bool) {
	t.Helper()
	r := httptest.NewRequest(q.method, q.target, nil)
	r.Header.Set("Content-Type", q.kind)
	d, task, err := digest(r, sectionOf(q.body), 200)
	if err != nil {
		t.Fatal(err)
	}
	return d, task
}

func sectionOf(s string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(s), 0, int64(len(s)))
}

func post(body string) request { return request{"POST", "/pay", "application/json", body} }

func upload(boundary, filename, content string) request {
	var b bytes.Buffer
	w := multipart.NewWriter(&b)
	_ = w.SetBoundary(boundary)
	_ = w.WriteField("purpose", "invoice")
	f, _ := w.CreateFormFile("file", filename)
	_, _ = io.WriteString(f, content)
	w.Close()
	return request{"POST", "/files", w.FormDataContentType(), b.String()}
}

func TestRequestsShareADigestOnlyIfTheyMeanTheSame(t *testing.T) {
	cut := upload("one", "a.txt", "hello")
	cut.body = strings.TrimSuffix(cut.body, "--one--\r\n")
	long := strings.Repeat("x", 70<<10)
	// The requests of a line are the same, and differ from those of every other line.
	lines := [][]request{
		{
			post(`{"a":1,"b":{"c":[1,2],"d":"é"}}`), post("{\r\n\t\"b\" : {\"d\":\"\\u00e9\", \"c\":[ 1 , 2 ]},\"\\u0061\":1}\n"),
			{"POST", "/pay", "Application/Vnd.API+JSON; charset=utf-8", `{"b":{"d":"é","c":[1,2]},"a":1}`},
			{"POST", "/pay", "application/x-www-form-urlencoded", `{"b":{"d":"é","c":[1,2]},"a":1}`},
		},
		{post(`{"a":1,"b":{"c":[2,1],"d":"é"}}`)},
		{post(`{"n":9007199254740992}`)}, {post(`{"n":9007199254740993}`)}, {post(`{"n":"9007199254740993"}`)},
		{post(`{"a":1,"a":2}`)}, {post(`{"a":2,"a":1}`)}, {post(`{"a":1}`)}, {post(`{"A":1}`)}, {post(`{"a":1} {"a":2}`)},
		{post(`{"a":1,"b":2}`)}, {post(`{"a":2,"b":1}`)}, {post(`{"a":{"b":2}}`)}, {post(`{"a":{},"b":2}`)},
		{post(`{"130737":1,"181333":2}`), post(`{"181333":2,"130737":1}`)}, // the names' hashes share 32 bits
		{post(`["a b"]`)}, {post(`["ab"]`)}, {post(`["a","b"]`)}, {post(`[["a"],"b"]`)}, {post(`[["a","b"]]`)},
		{post(`[]`)}, {post(`{}`)}, {post(`null`)}, {post(`"null"`)}, {post(``)}, {post(`{`)},
		{post(`"\ud800"`)}, {post(`"\ud801"`)}, {post("\"\xff\"")}, {post("\"\xfe\"")},
		{{"POST", "/pay", "text/plain", `{"x":1}`}}, {{"POST", "/pay", "text/plain", `{"x": 1}`}},
		{{"PUT", "/pay", "", ""}}, {{"POST", "/pay/", "", ""}}, {{"POST", "/a/b", "", ""}}, {{"POST", "/a%2Fb", "", ""}},
		{{"POST", "/pay?a=1&b=x+y", "", ""}, {"POST", "/pay?b=x%20y&a=1", "", ""}},
		{{"POST", "/pay?a=1&a=2", "", ""}}, {{"POST", "/pay?a=2&a=1", "", ""}},
		{{"POST", "/pay?a=1;b=2", "", ""}}, {{"POST", "/pay?a=1;b=3", "", ""}},
		{upload("one", "a.txt", "hello"), upload("another", "a.txt", "hello")},
		{upload("one", "b.txt", "hello")}, {upload("one", "a.txt", "hellp")}, {cut},
		{upload("one", long[:60<<10], long), upload("two", long[:60<<10], long)},
		{upload("one", long, "hello")}, {upload("two", long, "hello")}, {upload("one", long, "hellp")},
	}
	seen := map[Digest]request{}
	for _, same := range lines {
		first, _ := same[0].digest(t)
		if other, ok := seen[first]; ok {
			t.Errorf("%q and %q share a digest", same[0], other)
		}
		seen[first] = same[0]
		for _, q := range same[1:] {
			if d, _ := q.digest(t); d != first {
				t.Errorf("%q and %q differ", same[0], q)
			}
		}
	}
}

func TestEveryValueOfAHugeObjectCounts(t *testing.T) {
	filler := strings.Repeat(`"":0,`, mostMembers)
	one, _ := post(`{"a":1,` + filler + `"mode":"task"}`).digest(t)
	if two, task := post(`{"a":2,` + filler + `"mode":"task"}`).digest(t); one == two || !task {
		t.Errorf("the same: %v; a task: %v", one == two, task)
	}
}

func TestOnlyATopLevelModeAsksForARun(t *testing.T) {
	for body, want := range map[string]bool{
		`{"mode":"task"}`: true, `{"input":{"mode":"turn"}, "mode" : "t\u0061sk","n":1}`: true,
		`{"mode":"turn"}`: false, `{"input":{"mode":"task"}}`: false, `[{"mode":"task"}]`: false,
		`{"mode":["task"]}`: false, `{"mode":"task"`: false, `{"kind":"task"}`: false,
	} {
		if _, task := post(body).digest(t); task != want {
			t.Errorf("%s: got %v", body, task)
		}
	}
}

func TestBodiesPastTheLimitsAreRefusedAndLeaveNothing(t *testing.T) {
	l := &Ledger{dir: t.TempDir(), log: slog.New(slog.DiscardHandler), memory: newMemory()}
	sizes := &policy.Sizes{KeyedBody: 100_000, JSONDepth: 200}
	read := func(body io.Reader) int {
		b, refusal := l.ReadBody(httptest.NewRequest(http.MethodPost, "/", body), sizes)
		if refusal != nil {
			return refusal.HTTPStatus()
		}
		b.Close()
		return http.StatusOK
	}
	text := func(n int) io.Reader { return strings.NewReader(strings.Repeat("x", n)) }
	nested := func(n int) io.Reader { return strings.NewReader(strings.Repeat("[", n) + strings.Repeat("]", n)) }
	got := []int{
		read(text(100_000)), read(text(100_001)), read(io.MultiReader(text(100_001))), read(nested(200)), read(nested(201)),
		read(io.MultiReader(text(90_000), iotest.ErrReader(io.ErrUnexpectedEOF))),
	}
	l.spooled.Add(mostSpooled * sizes.KeyedBody)
	got = append(got, read(text(100_000)), read(text(100)))
	if want := []int{200, 413, 413, 200, 400, 400, 503, 200}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if left, _ := os.ReadDir(l.dir); len(left) > 0 || l.spooled.Load() != mostSpooled*sizes.KeyedBody {
		t.Errorf("left files %v, and %d bytes counted", left, l.spooled.Load())
	}
}

func TestKeysAreReadBareOrQuoted(t *testing.T) {
	for _, c := range []struct {
		lines []string
		want  string // "" for a refusal
	}{
		{[]string{`abc-1`}, "abc-1"}, {[]string{` "abc-1" `}, "abc-1"}, {[]string{`"a\"b\\"`}, `a"b\`},
		{[]string{`abc`, `"abc"`}, "abc"}, {[]string{strings.Repeat("k", 255)}, strings.Repeat("k", 255)},
		{[]string{``}, ""}, {[]string{`""`}, ""}, {[]string{`"abc`}, ""}, {[]string{`"a"b`}, ""}, {[]string{`"a\b"`}, ""},
		{[]string{`a`, `b`}, ""}, {[]string{"é"}, ""}, {[]string{strings.Repeat("k", 256)}, ""},
	} {
		if got, refusal := Key(http.Header{KeyHeader: c.lines}, 255); got != c.want || (refusal != nil) != (c.want == "") {
			t.Errorf("%q: got %q, %v", c.lines, got, refusal)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add(`"a\"b"`)
	f.Fuzz(func(t *testing.T, line string) {
		key, refusal := Key(http.Header{KeyHeader: {line}}, 255)
		if refusal != nil {
			return
		}
		if again, _ := Key(http.Header{KeyHeader: {fmt.Sprintf("%q", key)}}, 255); again != key {
			t.Errorf("%q reads as %q, but quoted as %q", line, key, again)
		}
	})
}

// decoded is nil for a document that encoding/json would change in reading it.
func decoded(text string) any {
	var v any
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	if _, _, err := sumJSON(sectionOf(text), 200); err != nil || dec.Decode(&v) != nil {
		return nil
	}
	return []any{v}
}

func FuzzJSONDigest(f *testing.F) {
	f.Add(`{"a":[1,{"b":"\n"}],"c":null}`, `{"c":null, "a":[1,{"b":"\u000a"}]}`)
	f.Add(`[1,[2]]`, `[[1],2]`)
	f.Fuzz(func(t *testing.T, a, b string) {
		sumA, _, err := sumJSON(sectionOf(a), 200)
		if err != nil {
			return
		}
		var spaced bytes.Buffer
		if err := json.Indent(&spaced, []byte(a), " ", "\t"); err != nil {
			t.Fatalf("%q is not JSON: %v", a, err)
		}
		if sum, _, _ := sumJSON(sectionOf(spaced.String()), 200); !bytes.Equal(sum, sumA) {
			t.Errorf("spacing changed the digest of %q", a)
		}
		if sumB, _, _ := sumJSON(sectionOf(b), 200); bytes.Equal(sumA, sumB) && !reflect.DeepEqual(decoded(a), decoded(b)) {
			t.Errorf("%q and %q share a digest", a, b)
		}
	})
}

func FuzzAnyBodyHasADigest(f *testing.F) {
	q := upload("b", "a.txt", "hello")
	f.Add(q.kind, "a=1", q.body)
	f.Fuzz(func(t *testing.T, kind, query, body string) {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.URL.RawQuery, r.Header["Content-Type"] = query, []string{kind}
		first, _, err := digest(r, sectionOf(body), 200)
		if again, _, _ := digest(r, sectionOf(body), 200); again != first || err != nil && !errors.Is(err, errTooDeep) {
			t.Errorf("got %x, then %x, %v", first, again, err)
		}
	})
}

func BenchmarkDigest(b *testing.B) {
	const item = `{"id":12345,"name":"a widget of the usual kind","tags":["a","b"],"price":19.99},`
	for name, q := range map[string]request{
		"small JSON":    post("[" + item + "0]"),
		"32MiB JSON":    post("[" + strings.Repeat(item, 32<<20/len(item)) + "0]"),
		"32MiB members": post("{" + strings.Repeat(`"":0,`, 32<<20/5) + `"":0}`),
		"32MiB upload":  upload("b", "a.bin", strings.Repeat("x", 32<<20)),
	} {
		b.Run(name, func(b *testing.B) {
			r := httptest.NewRequest(q.method, q.target, nil)
			r.Header.Set("Content-Type", q.kind)
			b.SetBytes(int64(len(q.body)))
			b.ReportAllocs()
			for b.Loop() {
				_, _, _ = digest(r, sectionOf(q.body), 200)
			}
		})
	}
}
