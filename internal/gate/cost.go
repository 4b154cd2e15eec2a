package gate

import (
	"context"
	"net/http"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/usage"
)

// A handlerContext leads ReportCost to a gauge.
type handlerContext struct {
	context.Context
	gauge *gauge
}

type gaugeKey struct{}

func (h *handlerContext) Value(key any) any {
	if key == (gaugeKey{}) {
		return h.gauge
	}
	return h.Context.Value(key)
}

// ReportCost records what the call whose context is ctx really cost in a unit, with
// every gate that it passed. Time is in microseconds. It does nothing if no limit on
// the call has that unit.
func ReportCost(ctx context.Context, unit string, amount int64) {
	if g, ok := ctx.Value(gaugeKey{}).(*gauge); ok {
		g.Report(unit, amount)
		ReportCost(g.scope.Context, unit, amount)
	}
}

// narrowCodings keeps a caller from hiding a reply's cost in a coding that cannot be read.
func (c *call) narrowCodings() {
	var room sourceRoom
	if len(c.sources(&room)) == 0 {
		return
	}
	if kept, narrowed := usage.ReadableCodings(c.request.Header["Accept-Encoding"]); narrowed {
		c.edit().Header.Set("Accept-Encoding", kept)
	}
}

// sourceRoom keeps the usual list of sources on the stack.
type sourceRoom [2]policy.Cost

// sources lists where the reply says what it cost, for the charges that ask.
func (c *call) sources(room *sourceRoom) []policy.Cost {
	costs := room[:0]
	for i := range c.ticket.Terms {
		if source := &c.ticket.Terms[i].Source; !source.IsFixed() {
			costs = append(costs, *source)
		}
	}
	return costs
}

func (g *gauge) openUsage(c *call, h http.Header) {
	var room sourceRoom
	if costs := c.sources(&room); len(costs) > 0 {
		g.usage = usage.NewReader(costs, h, c.policy.Sizes.JSONDepth)
	}
}

// readUsage gives a cost to each charge that reads its own from the reply, unless the upstream reported one outright.
func (g *gauge) readUsage(c *call, cut bool) {
	g.usage.End(cut)
	sent := max(0, c.request.ContentLength)
	if g.upload != nil {
		sent = g.upload.read
	}
	source := -1
	for i := range c.ticket.Terms {
		term, charge := &c.ticket.Terms[i], &c.ticket.Charges[i]
		if term.Source.IsFixed() {
			continue
		}
		if source++; term.Known {
			continue
		}
		switch cost, final := g.usage.Cost(source); {
		case final:
			term.Set(engine.Measure(charge.Limit.Unit, cost))
		case charge.Limit.Unit == policy.UnitTime: // the stopwatch knows better
		case !g.failed || cost > 0:
			term.Set(max(charge.Amount, g.usage.Estimate(source, sent)))
			term.Guessed = true
		}
	}
	g.usage.Release()
	g.usage = nil
}
