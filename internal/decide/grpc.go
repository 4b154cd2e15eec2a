package decide

import (
	"context"
	"crypto/tls"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/reply"
)

const (
	// workers keep their stacks from call to call. Calls beyond them get new goroutines.
	workers = 512
	// maxStreams bounds the calls at once on one connection.
	maxStreams = 10_000
	// maxProbes bounds the health calls at once that lack the token. Each may send largestBody.
	maxProbes = 64
	// lastCalls is the wait for running calls at shutdown. A health watch never ends by itself.
	lastCalls = 2 * time.Second
)

// A Peer is the remote address of a connection that wants to know when it carries an asker's call.
type Peer interface{ Asked() }

// A GRPC serves Envoy's rate limit protocol, with health and reflection.
type GRPC struct {
	*grpc.Server
	service *Service
	health  *health.Server

	running, probes atomic.Int64
}

// GRPC returns the service's gRPC server. secure may be nil.
func (s *Service) GRPC(secure *tls.Config) *GRPC {
	p := s.gate.Policy()
	g := &GRPC{service: s, health: health.NewServer()}
	options := []grpc.ServerOption{
		grpc.NumStreamWorkers(workers), grpc.MaxConcurrentStreams(maxStreams), grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(largestBody), grpc.MaxHeaderListSize(uint32(p.Sizes.Headers)), grpc.ConnectionTimeout(p.Timeouts.Header),
		// Messages are small, so fixed windows spare the pings that would size them.
		grpc.StaticStreamWindowSize(64 << 10), grpc.StaticConnWindowSize(4 * largestBody),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: p.Timeouts.Idle}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.InTapHandle(g.screen), grpc.ForceServerCodecV2(&codec{CodecV2: encoding.GetCodecV2(proto.Name)}),
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	g.Server = grpc.NewServer(options...)
	// The generated handler would read the message before a call could be counted.
	protocol := rls.RateLimitService_ServiceDesc
	protocol.Methods = []grpc.MethodDesc{{MethodName: "ShouldRateLimit", Handler: g.shouldRateLimit}}
	g.RegisterService(&protocol, nil)
	grpc_health_v1.RegisterHealthServer(g.Server, g.health)
	reflection.Register(g.Server)
	// The first is the name that envoyproxy/ratelimit answers to.
	for _, name := range []string{"ratelimit", protocol.ServiceName} {
		g.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	return g
}

// A codec decodes large messages one at a time, since each can become forty times its size.
type codec struct {
	encoding.CodecV2
	large sync.Mutex
}

func (c *codec) Unmarshal(data mem.BufferSlice, v any) error {
	if data.Len() > 16<<10 {
		c.large.Lock()
		defer c.large.Unlock()
	}
	return c.CodecV2.Unmarshal(data, v)
}

// screen sees a call's headers, before it has a goroutine or any of its message is kept.
// It holds up the connection while it runs.
func (g *GRPC) screen(ctx context.Context, call *tap.Info) (context.Context, error) {
	p := g.service.gate.Policy()
	from, _ := peer.FromContext(ctx) // a server's calls all have one
	var fault *reply.Refusal
	if p.Decide.Token != "" {
		sent, _ := keys.Bearer(http.Header{"Authorization": call.Header["authorization"]})
		fault = g.service.checkToken(p.Decide, from.Addr.String(), sent)
	}
	switch {
	case fault == nil:
		if watcher, ok := from.Addr.(Peer); ok {
			watcher.Asked()
		}
		if call.FullMethodName == grpc_health_v1.Health_Watch_FullMethodName {
			return ctx, nil
		}
		return within(ctx, p.Timeouts.Body), nil
	case !strings.HasPrefix(call.FullMethodName, "/grpc.health."):
		g.service.complain("rate limit protocol", fault.Detail)
		return ctx, status.Error(codes.Unauthenticated, fault.Detail)
	case g.probes.Add(1) > maxProbes:
		g.probes.Add(-1)
		return ctx, status.Errorf(codes.Unavailable, "%d health calls without decide.token are open already", maxProbes)
	}
	ctx = within(ctx, p.Timeouts.Body)
	context.AfterFunc(ctx, func() { g.probes.Add(-1) })
	return ctx, nil
}

// within bounds a call, unless its asker has set a shorter time, as Envoy does.
func within(ctx context.Context, timeout time.Duration) context.Context {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= timeout {
		return ctx
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	_ = cancel // the stream's end cancels its parent
	return ctx
}

// shouldRateLimit is the protocol's one call.
func (g *GRPC) shouldRateLimit(_ any, ctx context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // the order is grpc-go's
	defer g.running.Add(-1)
	if g.running.Add(1) > g.service.gate.Policy().Sizes.Connections {
		return nil, status.Error(codes.Unavailable, "as many calls are running as sizes.connections allows")
	}
	request := new(rls.RateLimitRequest)
	if err := read(request); err != nil {
		return nil, err
	}
	response, _, err := g.service.rateLimit(ctx, g.service.gate.Policy(), request)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return response, nil
}

// Drain tells askers to go elsewhere, and lets their running calls finish.
func (g *GRPC) Drain() {
	g.health.Shutdown()
	defer time.AfterFunc(lastCalls, g.Stop).Stop()
	g.GracefulStop()
}
