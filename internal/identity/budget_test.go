package identity

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A crowd sends bodies under one budget, which has room for about eight of the largest.
type crowd struct {
	policy *policy.Policy
	budget *Budget
}

const largest = 256 << 10

func newCrowd(t *testing.T) crowd {
	return crowd{policyWith(t, "{form: a}", "sizes: {attribute_body: 256KiB, attribute_bodies: 2MiB}"), NewBudget()}
}

func form(size int) string { return "a=ann&x=" + strings.Repeat("x", size-8) }

func (c crowd) identify(ip int, r *http.Request) (*Caller, *reply.Refusal) {
	r.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", ip)
	caller := &Caller{Budget: c.budget}
	return caller, Identify(c.policy, c.policy.PlanOf(c.policy.Routes[1]), r, caller)
}

// hold sends a body that nobody reads, and reports whether there was room.
func (c crowd) hold(ip, size int) bool {
	caller, refusal := c.identify(ip, request("/", form(size)))
	if refusal != nil {
		caller.Release()
	}
	return refusal == nil
}

func TestOneAddressCanSpendOnlyHalfOfTheBudget(t *testing.T) {
	c, greedy, others := newCrowd(t), 0, 0
	for i := range 20 {
		if c.hold(1, largest) {
			greedy = i + 1
		}
	}
	for ip := 2; ip < 20; ip++ {
		if c.hold(ip, largest) {
			others++
		}
	}
	if greedy != 4 || others != 4 {
		t.Errorf("one address held %d bodies, and then %d others held one", greedy, others)
	}
	if !c.hold(1, smallBody) {
		t.Error("a small body was refused")
	}
	r := request("/", form(largest))
	if _, refusal := c.identify(99, r); refusal == nil || refusal.Code != reply.Overloaded {
		t.Errorf("past the budget: %+v", refusal)
	}
	if after, err := io.ReadAll(r.Body); string(after) != form(largest) || err != nil {
		t.Errorf("the refused body was put back as %d bytes, %v", len(after), err)
	}
}

func TestABodyLeavesTheBudgetWhenReadOrReleased(t *testing.T) {
	c, r := newCrowd(t), request("/", form(largest))
	read, _ := c.identify(1, r)
	unread, _ := c.identify(1, request("/", form(largest)))
	both := c.budget.total
	if _, err := io.Copy(io.Discard, r.Body); err != nil || both == 0 || c.budget.total != both/2 {
		t.Errorf("%d of %d are held after one was read, %v", c.budget.total, both, err)
	}
	read.Release()
	unread.Release()
	if c.budget.total != 0 || len(c.budget.byIP) != 0 {
		t.Errorf("%d are held at the end, by %v", c.budget.total, c.budget.byIP)
	}
}

func TestSlowSendersHoldOnlyWhatTheyHaveSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t)
		for ip := range 100 {
			r := request("/", "")
			body, sender := io.Pipe()
			defer sender.Close()
			r.Body, r.ContentLength = body, largest
			go c.identify(ip, r)
			if _, err := io.WriteString(sender, form(smallBody)); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		if c.budget.total != 0 || !c.hold(1, largest) {
			t.Errorf("they hold %d bytes", c.budget.total)
		}
	})
}

func TestOnlyLargeOrCompressedBodiesWaitForACore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t)
		for range cap(c.budget.parsing) {
			c.budget.beginParsing(t.Context())
		}
		done := make(chan *reply.Refusal, 3)
		for _, r := range []*http.Request{request("/", form(100)), request("/", form(largest)), request("/", gzipped(form(100)), "Content-Encoding: gzip")} {
			go func() { _, refusal := c.identify(1, r); done <- refusal }()
		}
		if synctest.Wait(); len(done) != 1 {
			t.Errorf("%d were parsed with every core taken", len(done))
		}
		c.budget.endParsing()
		for range cap(done) {
			if refusal := <-done; refusal != nil {
				t.Error(refusal)
			}
		}
	})
}
