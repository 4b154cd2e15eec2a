package e2e

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	envoy "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/testbed"
)

// stalledCall sends a call's headers and no message. It returns the code that the call ends with.
func stalledCall(ctx context.Context, t *testing.T, conn *grpc.ClientConn, method string) <-chan codes.Code {
	t.Helper()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, method)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan codes.Code, 1)
	go func() { ended <- status.Code(stream.RecvMsg(new(rls.RateLimitResponse))) }()
	return ended
}

func endsWith(t *testing.T, what string, want codes.Code, ended <-chan codes.Code) {
	t.Helper()
	select {
	case got := <-ended:
		if got != want {
			t.Errorf("%s ended with %v, want %v", what, got, want)
		}
	case <-time.After(20 * time.Second):
		t.Errorf("%s is still open", what)
	}
}

func withToken(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer sesame")
}

const shouldRateLimit = rls.RateLimitService_ShouldRateLimit_FullMethodName

func TestAGRPCCallThatStallsOrIsTooLargeOrLacksTheTokenIsEnded(t *testing.T) {
	t.Parallel()
	w := envoyServe(t, []string{envoyRule("a", 5)}, "token: sesame", "timeouts: {body: 1s}")
	conn := envoyDial(t, w.Listener("grpc"), insecure.NewCredentials())
	asker, probe := stalledCall(withToken(t.Context()), t, conn, shouldRateLimit), stalledCall(t.Context(), t, conn, health.Health_Check_FullMethodName)
	endsWith(t, "a stranger's call", codes.Unauthenticated, stalledCall(t.Context(), t, conn, shouldRateLimit))
	endsWith(t, "an asker's call", codes.DeadlineExceeded, asker)
	endsWith(t, "a probe", codes.DeadlineExceeded, probe)
	if _, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(withToken(t.Context()), envoyUser(strings.Repeat("x", 1<<20))); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a message over 1 MiB: %v", err)
	}
}

func TestGRPCCallsAtOnceAreCapped(t *testing.T) {
	t.Parallel()
	w := envoyServe(t, []string{envoyRule("a", 1000000)}, "token: sesame", "sizes: {connections: 4}")
	conn := envoyDial(t, w.Listener("grpc"), insecure.NewCredentials())
	ask := func() error {
		_, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(withToken(t.Context()), envoyUser("a"))
		return err
	}
	probe := func() error {
		_, err := health.NewHealthClient(conn).Check(t.Context(), new(health.HealthCheckRequest))
		return err
	}
	for _, c := range []struct {
		ctx    context.Context
		method string
		most   int
		try    func() error
	}{
		{withToken(t.Context()), shouldRateLimit, 4, ask},
		{t.Context(), health.Health_Check_FullMethodName, 64, probe},
	} {
		ctx, hangUp := context.WithCancel(c.ctx)
		ended := make(chan codes.Code, c.most+1)
		for range c.most + 1 {
			call := stalledCall(ctx, t, conn, c.method)
			go func() { ended <- <-call }()
		}
		endsWith(t, "one call too many", codes.Unavailable, ended)
		if len(ended) > 0 {
			t.Errorf("%s: more than one was turned away", c.method)
		}
		hangUp()
		testbed.Eventually(t, "room for "+c.method, func() bool { return c.try() == nil })
	}
}

func TestStrangersWhoFillTheGRPCListenerGiveWayToAskers(t *testing.T) {
	t.Parallel()
	w := envoyServe(t, []string{envoyRule("a", 1000000)}, "token: sesame", "sizes: {connections: 4}\ntimeouts: {header: 5m}")
	addr := strings.TrimPrefix(w.Listener("grpc"), "http://")
	first := stalledCall(withToken(t.Context()), t, envoyDial(t, addr, insecure.NewCredentials()), shouldRateLimit)
	for range 10 {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	w.AwaitOutput("a listener is full")
	testbed.Eventually(t, "a second asker to be heard", func() bool {
		conn := envoyDial(t, addr, insecure.NewCredentials())
		defer conn.Close()
		_, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(withToken(t.Context()), envoyUser("a"))
		return err == nil
	})
	if len(first) > 0 {
		t.Errorf("the first asker's call ended with %v", <-first)
	}
}

func TestEnvoysQuestionsAreLoggedWithoutTheirValues(t *testing.T) {
	t.Parallel()
	w := envoyServe(t, []string{envoyRule("edge", 1)}, "", "observe: {access_log: access.log}")
	ask, question := envoyOverGRPC(t, w.Listener("grpc")), envoyUser("edge")
	question.Descriptors[0].Entries[0].Value = "hunter2"
	question.Descriptors = append(question.Descriptors, &envoy.RateLimitDescriptor{Entries: []*envoy.RateLimitDescriptor_Entry{{Key: "remote_address", Value: "192.0.2.1"}}})
	ask(question)
	ask(question)
	w.Stop()
	text, _ := os.ReadFile(filepath.Join(w.Dir, "access.log"))
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	if len(lines) != 2 || strings.Contains(string(text)+w.Output(), "hunter2") {
		t.Fatalf("%s\n%s", text, w.Output())
	}
	for i, outcome := range []string{`"outcome":"admitted"`, `"outcome":"rate_limited"`} {
		for _, part := range []string{outcome, `"host":"edge"`, `"ip":"192.0.2.1"`, `"route":"envoy.edge.user"`} {
			if !strings.Contains(lines[i], part) {
				t.Errorf("no %s in %s", part, lines[i])
			}
		}
	}
}
