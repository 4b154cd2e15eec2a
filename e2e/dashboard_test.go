package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/testbed"
)

// A dashboardTab is Chromium, worked by keyboard alone.
type dashboardTab struct {
	*testing.T
	ctx context.Context
}

// openDashboard also fails the test on any exception, or any breach of the Content-Security-Policy.
func openDashboard(t *testing.T, url string) *dashboardTab {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testbed.Program(t, "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stop()
		cancel()
		listening.Wait()
	})
	tab, console := &dashboardTab{t, ctx}, chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range console {
			if err == nil && (m.IsException() || m.Type == "error" && m.Source != "network") {
				t.Errorf("the console says: %s", m)
			}
		}
	})
	tab.do(chromedp.Navigate(url))
	return tab
}

func (b *dashboardTab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b *dashboardTab) read(expression string) string {
	b.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.Fatal(err)
	}
	return text
}

// sees waits until an element's text has each of the parts.
func (b *dashboardTab) sees(selector string, parts ...string) {
	b.Helper()
	for _, part := range parts {
		testbed.Eventually(b, fmt.Sprintf("%q in %s", part, selector), func() bool {
			return strings.Contains(b.read(fmt.Sprintf("document.querySelector(%q)?.innerText", selector)), part)
		})
	}
}

// tabTo presses Tab until the focus is on the control whose name begins so.
func (b *dashboardTab) tabTo(name string) {
	b.Helper()
	for range 80 {
		if strings.HasPrefix(b.read(`(e => e === document.body ? "" : e.ariaLabel ?? (e.labels?.[0] ?? e).innerText)(document.activeElement)`), name) {
			return
		}
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	b.Fatalf("Tab never reaches %q in:\n%s", name, b.read("document.body.innerText"))
}

func (b *dashboardTab) press(name string) {
	b.Helper()
	b.enter(name, "")
}

func (b *dashboardTab) enter(name, text string) {
	b.Helper()
	b.tabTo(name)
	b.do(chromedp.KeyEvent(text + kb.Enter))
}

func TestTheDashboardWorksByKeyboardAndShowsCallersAsText(t *testing.T) {
	t.Parallel()
	w := testbed.Serve(t, "upstream: "+testbed.Nginx(t, 1, "", "return 200;")+`
admin: {listen: 127.0.0.1:0, token: sesame}
capacity: {concurrency: 4}
attributes: {tenant: {header: X-Tenant, trust: client}, key: {header: X-Key, trust: client}}
limits:
  calls:  {per: [tenant], window: {limit: 2, period: 1h}, on_failure: closed}
  by-key: {per: [key], window: {limit: 99, period: 1h}, on_failure: open}
routes: [{match: /private, auth: key, limits: [], final: true}, {match: /, limits: [calls, by-key]}]`)
	call := func(tenant string, want int) {
		t.Helper()
		if status, _ := observeGet(t, w.URL, "X-Tenant", tenant, "X-Key", "hunter2"); status != want {
			t.Fatalf("%s got %d, want %d", tenant, status, want)
		}
	}
	const hostile, image = "<script>", `"><img src=x onerror=alert(1)>`
	call(image, http.StatusOK)
	for _, want := range []int{200, 200, 429, 429, 429} {
		call(hostile, want)
	}
	if status, _ := observeGet(t, w.AdminURL+"/api/dashboard/overview"); status != http.StatusUnauthorized {
		t.Errorf("with no token: %d", status)
	}
	if _, body := observeGet(t, w.AdminURL+"/api/dashboard/overview", "Authorization", "Bearer sesame"); strings.Contains(body, "hunter2") {
		t.Errorf("a key is in the clear: %s", body)
	}

	b := openDashboard(t, w.AdminURL)
	b.sees("dialog", "Admin token")
	b.enter("Admin token", "sesamo")
	b.sees("dialog", "That is not the admin token.")
	b.enter("Admin token", kb.Backspace+"e")
	b.sees("#throttled", "<script> is being throttled, with 100%", "2 per 1h", "this node")
	b.sees("#limits", image, "~")
	b.sees("#plots", "0 of 4")
	if got := b.read(`[document.querySelectorAll("script, main img").length, performance.getEntriesByType("resource").every(r => r.name.startsWith(origin))]`); got != "1,true" {
		t.Errorf("the count of scripts and images, and whether all came from the gateway: %s", got)
	}

	// A key that is pressed before a plot has samples does not spoil it for later.
	b.read(`import("/web/plot.js").then(({plot}) => {
		const host = document.body.appendChild(document.createElement("div"));
		const draw = plot(host, "", [{name: "calls", tone: "admitted"}]);
		const press = (key) => host.firstChild.dispatchEvent(new KeyboardEvent("keydown", {key}));
		try {
			draw({start: NaN, step: 0, values: [[]]});
			press("End");
			draw({start: 1e12, step: 1000, values: [[7, 8, 9]]});
			press("ArrowLeft");
		} finally {
			window.reading = host.firstChild.ariaValueText;
			host.remove();
		}
	})`)
	testbed.Eventually(t, "the reading", func() bool { return b.read("window.reading") != "undefined" })
	if got := b.read("window.reading"); !strings.HasSuffix(got, "calls 8") {
		t.Errorf("the plot reads %q", got)
	}

	// A live plot can be read back by the arrow keys.
	b.tabTo("Requests a second")
	testbed.Eventually(t, "a refusal in the plot", func() bool {
		call(hostile, http.StatusTooManyRequests)
		b.do(chromedp.KeyEvent(kb.End + kb.ArrowLeft))
		return b.read(`/refused [1-9]/.test(document.activeElement.ariaValueText) && /refused[1-9]/.test(document.querySelector("#traffic .legend").textContent) &&
			!!document.querySelector("#traffic .area.refused")`) == "true"
	})

	b.press(hostile)
	b.sees("#balances", "0 of 2")
	b.press("Override on calls")
	b.enter("Limit", "x")
	b.sees("dialog [role=alert]", `"calls"`)
	b.enter("Limit", kb.Backspace+"5")
	b.sees("#balances", "3 of 5", "override")
	call(hostile, http.StatusOK)
	b.press("Block on calls")
	b.enter("Reason", "<b>spam")
	b.sees("#balances", "blocked")
	call(hostile, http.StatusForbidden)

	b.press("Overrides")
	b.sees("#override-list", hostile, "limit 5", "<b>spam")
	b.press("Clear " + hostile)
	b.press("Clear")
	b.sees("#override-list", "No caller has an override.")
	call(hostile, http.StatusTooManyRequests)

	b.press("New override")
	b.press("Next")
	b.sees("dialog", "Override calls")
	b.tabTo("tenant")
	b.do(chromedp.KeyEvent("acme"))
	b.enter("Period", "2h")
	b.sees("#override-list", "acme", "period 2h")

	b.press("Keys")
	b.sees("#key-list", "no keys")
	b.press("New key")
	b.enter("Tenant", hostile)
	b.sees("dialog", "Copy the key now")
	b.press("Done")
	b.sees("#key-list", "active")
	b.press("Edit ")
	b.enter("Name", "nightly")
	b.sees("#key-list", "nightly")
	b.press("Rotate ")
	b.press("The old secret")
	b.sees("dialog", "Copy the key now")
	secret := b.read("document.activeElement.value")
	b.press("Done")
	b.sees("#key-list", secret[len(secret)-4:])
	b.sees("#key-list", hostile, "active")
	before, _ := observeGet(t, w.URL+"/private", "X-API-Key", secret)
	b.press("Revoke ")
	b.enter("Reason", "")
	b.sees("#key-list", "revoked")
	after, _ := observeGet(t, w.URL+"/private", "X-API-Key", secret)
	if before != http.StatusOK || after != http.StatusUnauthorized || strings.Contains(b.read("document.body.innerText"), secret) {
		t.Errorf("the key got %d, and %d once revoked", before, after)
	}

	b.press("Registry")
	b.sees("#registry-page", "window of requests", "closed", "auth: key")

	const light, dark = "rgb(245, 246, 244)", "rgb(16, 21, 23)"
	background := func(want string) {
		t.Helper()
		testbed.Eventually(t, want, func() bool { return b.read("getComputedStyle(document.body).backgroundColor") == want })
	}
	for _, scheme := range [][2]string{{"light", light}, {"dark", dark}} {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme[0]}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}); err != nil {
			t.Fatal(err)
		}
		background(scheme[1])
	}
	b.press("Light")
	background(light)

	testbed.WriteFile(t, w.Dir, "weir.yaml", "routes: broken")
	b.sees("#notices", "The last reload failed")
	w.Stop()
	b.sees("#notices", "The gateway is not answering.")
}
