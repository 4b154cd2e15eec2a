package decide

import (
	"net/http"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A settlement is the body of POST /v1/settle.
type settlement struct {
	Ticket string           `json:"ticket"`
	Costs  map[string]int64 `json:"costs"`
	Failed bool             `json:"failed"`
	Refund bool             `json:"refund"`
}

func (s *Service) settle(p *policy.Policy, w http.ResponseWriter, r *http.Request) *reply.Refusal {
	var in settlement
	if fault := readJSON(w, r, &in); fault != nil {
		return fault
	}
	if err := checkAmounts(p, "costs", in.Costs); err != nil {
		return invalid(err)
	} else if in.Refund && len(in.Costs) > 0 {
		return reply.Invalid("A refund has no costs.")
	}
	t, issued, fault := s.tickets.redeem(r.Context(), p, in.Ticket)
	if fault != nil {
		return fault
	}
	if in.Refund {
		s.gate.Engine().Refund(t)
	} else {
		for unit, cost := range in.Costs {
			t.Report(unit, engine.Measure(unit, cost))
		}
		s.gate.Engine().Settle(t, engine.Ending{Worked: max(0, time.Since(issued)), Failed: in.Failed})
	}
	writeJSON(w, map[string]bool{"settled": true})
	return nil
}
