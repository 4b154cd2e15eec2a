package decide

import (
	"context"
	"maps"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

var hearings = sync.Pool{New: func() any { return new(hearing) }}

// rateLimit answers in Envoy's protocol, and also returns the refusal behind an OVER_LIMIT.
func (s *Service) rateLimit(ctx context.Context, p *policy.Policy, request *rls.RateLimitRequest) (*rls.RateLimitResponse, *reply.Refusal, error) {
	h := hearings.Get().(*hearing)
	defer hearings.Put(h)
	*h = hearing{policy: p, engine: s.gate.Engine(), claims: h.claims[:0], ticket: h.ticket}
	if err := h.hear(ctx, request); err != nil {
		s.complain("rate limit protocol", err.Error())
		return nil, nil, err
	}
	if h.engine.Answered(h.refusal); h.refusal != nil || p.Observe.AccessLog != "" {
		s.gate.Tell(h.report(request))
	}
	response := &rls.RateLimitResponse{OverallCode: code(h.refusal != nil), Statuses: make([]*rls.RateLimitResponse_DescriptorStatus, len(h.claims))}
	for i := range h.claims {
		response.Statuses[i] = h.claims[i].status()
	}
	if p.Decide.Envoy.Headers {
		h.addTightest(response)
	}
	// The protocol has no status but 429, so an outage is told apart by Weir's headers.
	if h.named || h.refusal != nil && h.refusal.Code == reply.LimiterUnavailable {
		h.addOwn(response)
	}
	return response, h.refusal, nil
}

// report describes a question as a request with no method or path, whose host is the domain and whose
// route is the limits that it met. Of its values it has only an address and a named limit's attributes, since any other may be a secret.
func (h *hearing) report(request *rls.RateLimitRequest) *gate.Report {
	const mostNames = 8
	asked := &http.Request{Host: request.GetDomain(), URL: new(url.URL)}
	r := &gate.Report{Policy: h.policy, Request: asked, Refusal: h.refusal, Ticket: &h.ticket}
	var names []string
	for i, d := range request.GetDescriptors() {
		c := &h.claims[i]
		if c.limit != nil && len(names) < mostNames && !slices.Contains(names, c.limit.Name) {
			names = append(names, c.limit.Name)
		}
		if r.Values == nil {
			r.Values = c.values
		}
		for _, entry := range d.GetEntries() {
			if key := entry.GetKey(); key == addressKey || c.named && key == "ip" {
				asked.RemoteAddr = entry.GetValue()
			}
		}
	}
	if _, err := netip.ParseAddr(asked.RemoteAddr); err != nil {
		asked.RemoteAddr = ""
	}
	r.Plan = &policy.Plan{Name: strings.Join(names, ",")}
	return r
}

func code(over bool) rls.RateLimitResponse_Code {
	if over {
		return rls.RateLimitResponse_OVER_LIMIT
	}
	return rls.RateLimitResponse_OK
}

func (c *claim) status() *rls.RateLimitResponse_DescriptorStatus {
	parts := new(struct {
		status rls.RateLimitResponse_DescriptorStatus
		limit  rls.RateLimitResponse_RateLimit
		reset  durationpb.Duration
	})
	status, limit := &parts.status, &parts.limit
	status.Code = code(c.over)
	if c.rule != nil && c.rule.Limit == nil {
		status.LimitRemaining = math.MaxUint32
	}
	if !c.counted || c.named && c.limit.Shadow {
		return status
	}
	scale := int64(1)
	if c.named {
		if c.limit.Unit == policy.UnitTime {
			scale = time.Millisecond.Microseconds()
		}
		limit.Name = c.limit.Name
		c.unit, c.units = inUnits(c.numbers)
	} else if c.rule != nil {
		limit.Name = c.rule.Name
	}
	if limit.Unit = rls.RateLimitResponse_RateLimit_Unit(c.unit); c.units > 1 {
		limit.UnitMultiplier = wrapperspb.UInt32(c.units)
	}
	limit.RequestsPerUnit, parts.reset.Seconds = clamp(c.numbers.Size/scale), reply.Seconds(c.reset)
	status.CurrentLimit, status.LimitRemaining, status.DurationUntilReset = limit, clamp(c.left/scale), &parts.reset
	return status
}

func clamp(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }

// inUnits writes a window's length, or the time in which a bucket refills, in the longest unit that divides it.
func inUnits(r *meter.Rule) (unit policy.EnvoyUnit, units uint32) {
	span := time.Duration(max(1, reply.Seconds(r.Span(r.Size, 0)))) * time.Second
	for i, u := range policy.EnvoyUnits {
		if u.Length > policy.EnvoyUnits[unit].Length && span%u.Length == 0 {
			unit, units = policy.EnvoyUnit(i), clamp(int64(span/u.Length))
		}
	}
	return unit, units
}

// addTightest adds the headers of envoyproxy/ratelimit: for the last descriptor that refuses, or else the first with least left.
func (h *hearing) addTightest(response *rls.RateLimitResponse) {
	var tightest *rls.RateLimitResponse_DescriptorStatus
	for i, status := range response.GetStatuses() {
		c := &h.claims[i]
		refuses := c.over && (c.rule == nil || !c.rule.Quota)
		if status.GetCurrentLimit() != nil && !c.named && (tightest == nil || refuses || status.GetLimitRemaining() < tightest.GetLimitRemaining()) {
			tightest = status
		}
	}
	if tightest != nil {
		response.ResponseHeadersToAdd = []*core.HeaderValue{
			{Key: "RateLimit-Limit", Value: strconv.FormatUint(uint64(tightest.GetCurrentLimit().GetRequestsPerUnit()), 10)},
			{Key: "RateLimit-Remaining", Value: strconv.FormatUint(uint64(tightest.GetLimitRemaining()), 10)},
			{Key: "RateLimit-Reset", Value: strconv.FormatInt(tightest.GetDurationUntilReset().GetSeconds(), 10)},
		}
	}
}

// addOwn adds the headers, and a refusal's body, that the gateway would send.
func (h *hearing) addOwn(response *rls.RateLimitResponse) {
	header := http.Header{}
	h.policy.Style.SetLimits(header, &h.standing, new(reply.Text))
	if h.refusal != nil {
		response.RawBody = h.policy.Style.Render(header, nil, h.refusal)
	}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		response.ResponseHeadersToAdd = append(response.ResponseHeadersToAdd, &core.HeaderValue{Key: strings.ToLower(name), Value: header[name][0]})
	}
}

// envoyJSON is envoyproxy/ratelimit's POST /json.
func (s *Service) envoyJSON(p *policy.Policy, w http.ResponseWriter, r *http.Request) *reply.Refusal {
	body, fault := readBody(w, r)
	if fault != nil {
		return fault
	}
	var request rls.RateLimitRequest
	if protojson.Unmarshal(body, &request) != nil {
		return reply.Invalid(`The body must be a RateLimitRequest, such as {"domain": "d", "descriptors": [{"entries": [{"key": "k", "value": "v"}]}]}.`)
	}
	response, refusal, err := s.rateLimit(r.Context(), p, &request)
	if err != nil {
		return invalid(err)
	}
	body, _ = protojson.Marshal(response) // its text is all valid UTF-8
	w.Header().Set("Content-Type", "application/json")
	if refusal != nil && refusal.Code == reply.LimiterUnavailable {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if refusal != nil {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body) // it fails only if the asker has gone
	return nil
}
