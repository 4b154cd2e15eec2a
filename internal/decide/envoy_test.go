package decide

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	envoy "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/testbed"
)

const rules = `
domain: d
descriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 5}}
  - {key: org, rate_limit: {unit: year, requests_per_unit: 10}}
  - {key: path, value: "/a/*/b*b", rate_limit: {unit: year, requests_per_unit: 3}, share_threshold: true}
  - {key: model, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 2}}
  - {key: burst, rate_limit: {unit: minute, requests_per_unit: 1}}
`

func withRules(posture string) string {
	return "decide: {envoy_configs: rules.yaml, envoy_on_failure: " + posture + "}\n"
}

// request reads descriptors that are written as "key=value,key=value:hits". "*2" gives the whole request's hits.
func request(descriptors ...string) string {
	r := &rls.RateLimitRequest{Domain: "d"}
	for _, text := range descriptors {
		if n, err := strconv.Atoi(strings.TrimPrefix(text, "*")); err == nil {
			r.HitsAddend = uint32(n)
			continue
		}
		d := new(envoy.RateLimitDescriptor)
		text, hits, given := strings.Cut(text, ":")
		if n, _ := strconv.Atoi(hits); given {
			d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(uint64(max(n, -n))), n < 0
		}
		for entry := range strings.SplitSeq(text, ",") {
			key, value, _ := strings.Cut(entry, "=")
			d.Entries = append(d.Entries, &envoy.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		r.Descriptors = append(r.Descriptors, d)
	}
	return protojson.Format(r)
}

// answers checks the status and then each descriptor: what it has left, "over", or "-" for no limit.
func (r rig) answers(want string, descriptors ...string) *rls.RateLimitResponse {
	r.Helper()
	w, response := r.send("POST /json", request(descriptors...)), new(rls.RateLimitResponse)
	got := strconv.Itoa(w.Code)
	_ = protojson.Unmarshal(w.Body.Bytes(), response)
	for _, s := range response.GetStatuses() {
		switch {
		case s.GetCode() == rls.RateLimitResponse_OVER_LIMIT:
			got += " over"
		case s.GetCurrentLimit() == nil:
			got += " -"
		default:
			got += fmt.Sprint(" ", s.GetLimitRemaining())
		}
	}
	if got != want {
		r.Errorf("%q: got %q, want %q\n%s", descriptors, got, want, w.Body)
	}
	return response
}

func header(response *rls.RateLimitResponse, name string) string {
	for _, h := range response.GetResponseHeadersToAdd() {
		if h.GetKey() == name {
			return h.GetValue()
		}
	}
	return ""
}

func TestARefusedRequestSpendsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := newRig(t, withRules("closed")+store, rules)
		r.answers("429 over 10", "*6", "user=a", "org=o")
		r.answers("429 over 10", "user=a:6", "org=o")
		r.answers("429 5 over", "*3", "user=a", "user=a")
		r.answers("200 3 1 9", "user=a:2", "user=a:2", "org=o")
		r.answers("429 over 9", "*2", "user=a", "org=o")
		r.answers("200 0 8", "user=a", "org=o")
		r.answers("200 0", "user=a:0")
	})
}

func TestNegativeHitsGiveBackDownToNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := newRig(t, withRules("closed")+store, rules)
		r.answers("200 0", "user=a:5")
		r.answers("200 1 3", "user=a:-1", "user=a:-2")
		r.answers("200 1 4", "user=a:3", "user=a:-1")
		r.answers("200 5 5 -", "user=a:-100", "user=new:-1", "other=x:-1")
		r.answers("429 over", "*6", "user=a")
		r.answers("200 4 4", "user=a", "user=new")
	})
}

func TestAStarMayStandAnywhere(t *testing.T) {
	r := newRig(t, withRules("closed"), rules)
	r.answers("200 2 1 - - -", "path=/a/x/bb", "path=/a//b/c/b", "path=/a/x/b", "path=/b/x/bb", "path=/a/x/bbc")
}

func TestQuotasRefuseOnlyWhenAllAreSpent(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := newRig(t, withRules("closed")+store, rules)
		r.answers("200 0 4", "model=a:2", "user=u")
		r.answers("200 over 0 3", "model=a", "model=b:2", "user=u")
		r.answers("429 over over 3", "model=a", "model=b", "user=u")
		r.answers("200 2", "user=u")
	})
}

func TestWindowsFollowTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, withRules("closed"), rules)
		time.Sleep(45500 * time.Millisecond)
		if got := r.answers("200 0", "burst=a").GetStatuses()[0].GetDurationUntilReset().AsDuration(); got != 15*time.Second {
			t.Errorf("resets in %v", got)
		}
		r.answers("429 over", "burst=a")
		time.Sleep(14500 * time.Millisecond)
		r.answers("200 0", "burst=a")

		const own = `{"domain": "d", "descriptors": [{"entries": [{"key": "burst", "value": "a"}], "limit": {"requestsPerUnit": 1%s}}]}`
		r.expect(200, `"240s"`, "POST /json", fmt.Sprintf(own, `, "unit": "MINUTE", "unitMultiplier": 5`))
		r.expect(429, "unitMultiplier", "POST /json", fmt.Sprintf(own, `, "unit": "MINUTE", "unitMultiplier": 5`))
		r.expect(400, "needs a unit", "POST /json", fmt.Sprintf(own, ""))
		r.expect(400, "100 years", "POST /json", fmt.Sprintf(own, `, "unit": "YEAR", "unitMultiplier": 4000000000`))
	})
}

func TestEnvoyRulesFollowTheirPostureInAnOutage(t *testing.T) {
	t.Parallel()
	store := testbed.StartRedis(t)
	open, closed, local := newRig(t, withRules("open")+shared(store.URL), rules), newRig(t, withRules("closed")+shared(store.URL), rules), newRig(t, withRules("local")+shared(store.URL), rules)
	open.answers("200 4", "user=a")
	closed.answers("200 3", "user=a")
	store.Kill()
	open.answers("200 -", "user=a")
	if got := closed.answers("503 over -", "user=a", "other=x"); header(got, "weir-refused") != "limiter_unavailable" || header(got, "retry-after") == "" {
		t.Errorf("got %v", got)
	}
	closed.answers("503 over", "model=a")
	closed.answers("200 -", "user=a:-1")
	local.answers("200 0", "user=a") // a third of five
	local.answers("429 over", "user=a")
}

func TestADescriptorCanNameALimit(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := newRig(t, withRules("closed")+store+`
limits:
  calls: {per: [tenant], bucket: {rate: 1/1h, burst: 2}, tiers: {pro: {burst: 9}}, on_failure: closed}
  time:  {per: [ip], unit: time, bucket: {rate: 1ms/1d, burst: 1s}, on_failure: closed}
  trial: {per: [], window: {limit: 0, period: 1h}, shadow: true, on_failure: closed}
  flaky: {random: {refuse: 1}, on_failure: open}
  slot:  {per: [], concurrency: {limit: 1}, on_failure: open}
`, rules)
		const calls, spent = "weir_limit=calls,tenant=acme", "weir_limit=time,remote_address=192.0.2.1"
		got := r.answers("200 1 4 -", calls, "user=a", "weir_limit=trial")
		if limit := got.GetStatuses()[0].GetCurrentLimit(); header(got, "x-ratelimit-remaining") != "1" || limit.GetName() != "calls" ||
			limit.GetUnit() != rls.RateLimitResponse_RateLimit_HOUR || limit.GetUnitMultiplier().GetValue() != 2 {
			t.Errorf("got %v", got)
		}
		r.ask("", `{"limits": ["calls"], "attributes": {"tenant": "acme"}}`) // the same counter
		got = r.answers("429 over 4", calls, "user=a")
		if wait, _ := strconv.Atoi(header(got, "retry-after")); wait < 3000 || !strings.Contains(string(got.GetRawBody()), `"limit":"calls"`) {
			t.Errorf("got %v", got)
		}
		r.answers("200 8", "weir_limit=calls,tenant=big,tier=pro")

		r.answers("200 1000", spent)
		r.answers("200 300", spent+":700")
		r.answers("429 over", spent+":700") // reported after the call, so it is recorded all the same
		r.answers("429 over", spent+":0")
		r.answers("200 100", spent+":-500")

		r.answers("429 over -", "weir_limit=flaky", "user=a")
		for _, wrong := range []string{"weir_limit=cals", "weir_limit=calls", "weir_limit=calls,tenent=a", "weir_limit=slot"} {
			r.answers("400", "user=a", wrong)
		}
		r.answers("200 3", "user=a")
	})
}

func TestARequestHasAtMostAThousandDescriptors(t *testing.T) {
	r := newRig(t, withRules("closed"), rules)
	many := make([]string, maxDescriptors+1)
	for i := range many {
		many[i] = fmt.Sprint("user=", i)
	}
	r.answers("400", many...)
	r.answers("200"+strings.Repeat(" 4", maxDescriptors), many[1:]...)
}
