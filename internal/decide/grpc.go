package decide

import (
	"context"
	"crypto/tls"
	"net/http"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/keys"
)

const (
	// workers keep their stacks from call to call. Calls beyond them get new goroutines.
	workers = 512
	// maxStreams bounds the calls at once on one connection.
	maxStreams = 10_000
	// lastCalls is the wait for running calls at shutdown. A health watch never ends by itself.
	lastCalls = 2 * time.Second
)

// A GRPC serves Envoy's rate limit protocol, with health and reflection.
type GRPC struct {
	*grpc.Server
	service *Service
	health  *health.Server
}

// GRPC returns the service's gRPC server. secure may be nil.
func (s *Service) GRPC(secure *tls.Config) *GRPC {
	p := s.gate.Policy()
	g := &GRPC{service: s, health: health.NewServer()}
	options := []grpc.ServerOption{
		grpc.NumStreamWorkers(workers), grpc.MaxConcurrentStreams(maxStreams), grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(largestBody), grpc.MaxHeaderListSize(uint32(p.Sizes.Headers)), grpc.ConnectionTimeout(p.Timeouts.Header),
		// Messages are small, so fixed windows spare the pings that would size them.
		grpc.StaticStreamWindowSize(largestBody), grpc.StaticConnWindowSize(4 * largestBody),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.StreamInterceptor(g.guardStream),
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	g.Server = grpc.NewServer(options...)
	rls.RegisterRateLimitServiceServer(g.Server, g)
	grpc_health_v1.RegisterHealthServer(g.Server, g.health)
	reflection.Register(g.Server)
	// The first is the name that envoyproxy/ratelimit answers to.
	for _, name := range []string{"ratelimit", rls.RateLimitService_ServiceDesc.ServiceName} {
		g.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	return g
}

// ShouldRateLimit implements the protocol's one call.
func (g *GRPC) ShouldRateLimit(ctx context.Context, request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	if err := g.guard(ctx); err != nil {
		return nil, err
	}
	response, _, err := g.service.rateLimit(ctx, g.service.gate.Policy(), request)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return response, nil
}

func (g *GRPC) guard(ctx context.Context) error {
	want := g.service.gate.Policy().Decide.Token
	if want == "" {
		return nil
	}
	if sent, _ := keys.Bearer(http.Header{"Authorization": metadata.ValueFromIncomingContext(ctx, "authorization")}); access.SameToken(sent, want) {
		return nil
	}
	const fault = "send decide.token as the metadata authorization: Bearer TOKEN"
	g.service.complain("rate limit protocol", fault)
	return status.Error(codes.Unauthenticated, fault)
}

// guardStream leaves health open, as probes have no token.
func (g *GRPC) guardStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if !strings.HasPrefix(info.FullMethod, "/grpc.health.") {
		if err := g.guard(stream.Context()); err != nil {
			return err
		}
	}
	return next(server, stream)
}

// Drain tells askers to go elsewhere, and lets their running calls finish.
func (g *GRPC) Drain() {
	g.health.Shutdown()
	defer time.AfterFunc(lastCalls, g.Stop).Stop()
	g.GracefulStop()
}
