package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	envoy "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	types "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/testbed"
)

// envoyServe runs Weir on rule files, with more keys in its decide section and more lines after it.
func envoyServe(t *testing.T, files []string, decide, rest string) *testbed.Weir {
	t.Helper()
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "rules"), 0o755); err != nil {
		t.Fatal(err)
	}
	for i, text := range files {
		testbed.WriteFile(t, dir, fmt.Sprintf("rules/%d.yaml", i), text)
	}
	testbed.WritePolicy(t, dir, "decide: {listen: 127.0.0.1:0, grpc_listen: 127.0.0.1:0, envoy_configs: [rules/], envoy_on_failure: closed, "+decide+"}\n"+rest)
	return testbed.ServeIn(t, dir)
}

func envoyDial(t *testing.T, addr string, secure credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr[strings.LastIndex(addr, "/")+1:], grpc.WithTransportCredentials(secure), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// An envoyAsker returns nil where the service calls the request wrong.
type envoyAsker func(*rls.RateLimitRequest) *rls.RateLimitResponse

func envoyOverGRPC(t *testing.T, addr string) envoyAsker {
	client := rls.NewRateLimitServiceClient(envoyDial(t, addr, insecure.NewCredentials()))
	return func(request *rls.RateLimitRequest) *rls.RateLimitResponse {
		response, _ := client.ShouldRateLimit(t.Context(), request, grpc.WaitForReady(true))
		return response
	}
}

func envoyOverJSON(t *testing.T, url string) envoyAsker {
	return func(request *rls.RateLimitRequest) *rls.RateLimitResponse {
		body, _ := protojson.Marshal(request)
		reply, err := http.Post(url+"/json", "application/x-www-form-urlencoded", bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		if reply.StatusCode == http.StatusBadRequest {
			return nil
		}
		response := new(rls.RateLimitResponse)
		body, _ = io.ReadAll(reply.Body)
		if err := protojson.Unmarshal(body, response); err != nil || (reply.StatusCode == http.StatusOK) != (response.GetOverallCode() == rls.RateLimitResponse_OK) {
			t.Fatalf("status %d with %s: %v", reply.StatusCode, body, err)
		}
		return response
	}
}

// An envoyWorld makes up the rules of one domain and requests to it, from so few
// words that they often meet. It has one unit: envoyproxy/ratelimit lets the
// counters of two units run together while their windows begin at the same moment.
type envoyWorld struct {
	*rand.Rand
	domain string
	unit   string
	// paths holds the keys and values that lead to each rule.
	paths [][]string
}

func (w *envoyWorld) pick(words ...string) string { return words[w.IntN(len(words))] }

func (w *envoyWorld) descriptors(path []string) (list []map[string]any) {
	taken := map[string]bool{}
	for range 2 + w.IntN(4) - len(path)/2 {
		key, value := w.pick("a", "b"), w.pick("", "", "x", "y", "xy", "x*", "xy*", "*")
		if taken[key+value] {
			continue
		}
		taken[key+value] = true
		path := append(slices.Clip(path), key, value)
		d := map[string]any{
			"key": key, "value": value, "shadow_mode": w.IntN(5) == 0, "detailed_metric": w.IntN(4) == 0, "value_to_metric": w.IntN(4) == 0,
			"share_threshold": strings.HasSuffix(value, "*") && w.IntN(2) == 0,
		}
		if w.IntN(5) > 0 {
			limit := map[string]any{"name": w.pick("", "one", "two", "three"), "unit": w.pick(w.unit, strings.ToUpper(w.unit)), "requests_per_unit": w.IntN(16)}
			if w.IntN(8) == 0 {
				limit["unlimited"] = true
				delete(limit, "unit")
			}
			if other := w.pick("one", "two"); w.IntN(5) == 0 && other != limit["name"] {
				limit["replaces"] = []any{map[string]any{"name": other}}
			}
			d["rate_limit"], w.paths = limit, append(w.paths, path)
		}
		if len(path) < 6 && w.IntN(3) == 0 {
			d["descriptors"] = w.descriptors(path)
		}
		list = append(list, d)
	}
	return list
}

func (w *envoyWorld) request() *rls.RateLimitRequest {
	request := &rls.RateLimitRequest{Domain: w.domain, HitsAddend: uint32(max(0, w.IntN(8)-4))}
	if w.IntN(30) == 0 {
		request.Domain = w.pick("", "unknown")
	}
	for range min(w.IntN(40), 1+w.IntN(4)) {
		var path []string
		if len(w.paths) > 0 {
			path = w.paths[w.IntN(len(w.paths))]
		}
		if w.IntN(8) == 0 {
			path = append(slices.Clip(path[:2*w.IntN(len(path)/2+1)]), w.pick("a", "b", "c"), "")
		}
		d := new(envoy.RateLimitDescriptor)
		for entry := range slices.Chunk(path, 2) {
			value := entry[1]
			if value == "" || strings.HasSuffix(value, "*") {
				value = strings.TrimSuffix(value, "*") + w.pick("", "x", "y", "z", "*")
			}
			d.Entries = append(d.Entries, &envoy.RateLimitDescriptor_Entry{Key: entry[0], Value: value})
		}
		if w.IntN(5) == 0 {
			d.HitsAddend = wrapperspb.UInt64([]uint64{0, 0, 1, 2, 3, 5, 40, 1 << 33}[w.IntN(8)])
		}
		if unit, ok := types.RateLimitUnit_value[strings.ToUpper(w.unit)]; ok && w.IntN(7) == 0 {
			d.Limit = &envoy.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: uint32(w.IntN(25)), Unit: types.RateLimitUnit(unit)}
		}
		request.Descriptors = append(request.Descriptors, d)
	}
	return request
}

// envoyAlike reports whether two answers are equal, but for the time that passed between them.
// Where theirs has spent hits that ours has not, ours may have more left.
func envoyAlike(ours, theirs *rls.RateLimitResponse, between time.Duration, unspent bool) bool {
	if ours == nil || theirs == nil || len(ours.Statuses) != len(theirs.Statuses) || len(ours.ResponseHeadersToAdd) != len(theirs.ResponseHeadersToAdd) {
		return ours == nil && theirs == nil
	}
	ours = proto.CloneOf(ours)
	near := func(a, b int64) bool { return max(a-b, b-a) <= int64(between.Seconds())+1 }
	for i, s := range ours.Statuses {
		other := theirs.Statuses[i]
		if s.DurationUntilReset != nil && near(s.DurationUntilReset.Seconds, other.GetDurationUntilReset().GetSeconds()) {
			s.DurationUntilReset = other.DurationUntilReset
		}
		if unspent && s.Code == rls.RateLimitResponse_OK && s.LimitRemaining > other.LimitRemaining {
			s.LimitRemaining = other.LimitRemaining
		}
	}
	for i, h := range ours.ResponseHeadersToAdd {
		other := theirs.ResponseHeadersToAdd[i]
		a, _ := strconv.ParseInt(h.Value, 10, 64)
		b, _ := strconv.ParseInt(other.Value, 10, 64)
		if h.Key == "RateLimit-Reset" && near(a, b) {
			h.Value = other.Value
		}
	}
	return proto.Equal(ours, theirs)
}

func TestWeirAnswersAsEnvoyRatelimitDoes(t *testing.T) {
	t.Parallel()
	for seed, chargeRefused := range []bool{false, true} {
		t.Run(fmt.Sprint("envoy_charge_refused ", chargeRefused), func(t *testing.T) {
			t.Parallel()
			var worlds []*envoyWorld
			var files []string
			for i := range 30 {
				w := &envoyWorld{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(i))), domain: fmt.Sprint("domain", i)}
				w.unit = w.pick("hour", "day", "week", "month", "year")
				text, _ := json.Marshal(map[string]any{"domain": w.domain, "descriptors": w.descriptors(nil)})
				worlds, files = append(worlds, w), append(files, string(text))
			}
			theirStore := testbed.StartRedis(t)
			peer := testbed.StartRatelimit(t, theirStore, files, "LIMIT_RESPONSE_HEADERS_ENABLED=true")
			var ours, theirs envoyAsker
			if chargeRefused {
				w := envoyServe(t, files, "envoy_headers: true, envoy_charge_refused: true", "")
				ours, theirs = envoyOverJSON(t, w.Listener("decide")), envoyOverJSON(t, peer.URL)
			} else {
				w := envoyServe(t, files, "envoy_headers: true", "counters: "+testbed.StartRedis(t).URL+"\nstore: {timeout: 10s, remember_refusals: false}")
				ours, theirs = envoyOverGRPC(t, w.Listener("grpc")), envoyOverGRPC(t, peer.GRPC)
			}
			testbed.Eventually(t, "the peer to load its rules", func() bool {
				return theirs(&rls.RateLimitRequest{Domain: "unknown", Descriptors: []*envoy.RateLimitDescriptor{{}}}) != nil
			})

			seen := map[rls.RateLimitResponse_Code]int{}
			for i, w := range worlds {
				hour := time.Now().Truncate(time.Hour)
				theirStore.Do("FLUSHALL")
				for range 60 {
					request, start := w.request(), time.Now()
					got, want := ours(request), theirs(request)
					if time.Since(hour) >= time.Hour {
						break // the windows may have turned between the two
					}
					unspent := !chargeRefused && want.GetOverallCode() == rls.RateLimitResponse_OVER_LIMIT
					if !envoyAlike(got, want, time.Since(start), unspent) {
						t.Fatalf("rules %s\nrequest %v\n  weir %v\n  peer %v", files[i], request, got, want)
					}
					// The one difference: a refused request spends nothing. Database 1 has the peer's counts as of the last admitted one.
					if seen[want.GetOverallCode()]++; unspent {
						theirStore.Do("EVAL", `redis.call('FLUSHDB') redis.call('SELECT', 1) for _, k in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', k, k, 'DB', 0) end return 0`, 0)
					} else if !chargeRefused {
						theirStore.Do("EVAL", `for _, k in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', k, k, 'DB', 1, 'REPLACE') end return 0`, 0)
					}
				}
			}
			if t.Log(seen); seen[rls.RateLimitResponse_OK] < 400 || seen[rls.RateLimitResponse_OVER_LIMIT] < 400 || seen[rls.RateLimitResponse_UNKNOWN] < 10 {
				t.Errorf("the requests were too one-sided: %v", seen)
			}
		})
	}
}

func envoyRule(domain string, perYear int) string {
	return fmt.Sprintf("domain: %s\ndescriptors:\n  - key: user\n    rate_limit: {unit: year, requests_per_unit: %d}\n", domain, perYear)
}

func envoyUser(domain string) *rls.RateLimitRequest {
	return &rls.RateLimitRequest{Domain: domain, Descriptors: []*envoy.RateLimitDescriptor{{Entries: []*envoy.RateLimitDescriptor_Entry{{Key: "user", Value: "ann"}}}}}
}

func TestEnvoyRulesReloadLiveAndKeepWhatWasSpent(t *testing.T) {
	t.Parallel()
	w := envoyServe(t, []string{envoyRule("a", 5)}, "", "")
	ask := envoyOverGRPC(t, w.Listener("grpc"))
	left := func(domain string, want uint32) {
		t.Helper()
		if got := ask(envoyUser(domain)); got.GetStatuses()[0].GetLimitRemaining() != want {
			t.Fatalf("%s: want %d left, got %v", domain, want, got)
		}
	}
	write := func(name, text, outcome string) {
		t.Helper()
		before := strings.Count(w.Output(), outcome)
		testbed.WriteFile(t, w.Dir, "rules/"+name, text)
		w.Await("log "+outcome, func() bool { return strings.Count(w.Output(), outcome) > before })
	}
	if w.URL != "" {
		t.Errorf("a gateway runs at %s, with no upstream", w.URL)
	}
	left("a", 4)
	write("0.yaml", envoyRule("a", 10), "msg=reloaded")
	left("a", 8)
	write("new.yml", strings.Replace(envoyRule("b", 3), "year", "eon", 1), "new.yml:4:")
	left("a", 7)
	write("new.yml", envoyRule("b", 3), "msg=reloaded")
	left("b", 2)

	if exit := w.Stop(); exit != 0 {
		t.Fatalf("exit %d: %s", exit, w.Output())
	}
	ask = envoyOverGRPC(t, testbed.ServeIn(t, w.Dir).Listener("grpc"))
	left("a", 6)
}

func TestGRPCHasTLSHealthReflectionAndATokenGuard(t *testing.T) {
	t.Parallel()
	cert, key, roots := testbed.Certificate(t, t.TempDir())
	w := envoyServe(t, []string{envoyRule("a", 5)}, fmt.Sprintf("token: sesame, tls: {cert: %q, key: %q}, client_ca: %[1]q", cert, key), "")
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		t.Fatal(err)
	}
	known, unknown := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}, &tls.Config{RootCAs: roots}
	conn := envoyDial(t, w.Listener("grpc"), credentials.NewTLS(known))
	with := func(token string) context.Context {
		return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
	}
	services := func(ctx context.Context) (string, error) {
		stream, err := reflection.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
		if err != nil {
			return "", err
		}
		_ = stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}})
		list, err := stream.Recv()
		return list.String(), err
	}

	for token, want := range map[string]codes.Code{"sesame": codes.OK, "wrong": codes.Unauthenticated, "": codes.Unauthenticated} {
		if _, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(with(token), envoyUser("a")); status.Code(err) != want {
			t.Errorf("token %q: %v", token, err)
		}
		if list, err := services(with(token)); status.Code(err) != want || err == nil && !strings.Contains(list, "envoy.service.ratelimit.v3.RateLimitService") {
			t.Errorf("reflection with token %q: %s, %v", token, list, err)
		}
	}
	if _, err := rls.NewRateLimitServiceClient(envoyDial(t, w.Listener("grpc"), credentials.NewTLS(unknown))).ShouldRateLimit(with("sesame"), envoyUser("a")); err == nil {
		t.Error("an asker with no certificate was heard")
	}
	for config, want := range map[*tls.Config]bool{known: true, unknown: false} {
		reply, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}).Get(w.Listener("decide") + "/healthcheck")
		if got := err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK; got != want {
			t.Errorf("/healthcheck with a certificate: %v; %v", want, err)
		}
	}

	watch, err := health.NewHealthClient(conn).Watch(t.Context(), &health.HealthCheckRequest{Service: "ratelimit"})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := watch.Recv(); got.GetStatus() != health.HealthCheckResponse_SERVING {
		t.Errorf("health is %v, %v", got, err)
	}
	exit := w.Stop()
	if got, err := watch.Recv(); got.GetStatus() != health.HealthCheckResponse_NOT_SERVING || exit != 0 || strings.Contains(w.Output(), "sesame") {
		t.Errorf("at shutdown health is %v, %v, and the exit %d\n%s", got, err, exit, w.Output())
	}
}
