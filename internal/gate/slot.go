package gate

import (
	"context"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// slots is the queue of each upstream.
type slots struct{}

// configure runs at the start and on each reload.
func (s *slots) configure(*Gate, *policy.Policy) {}

// A slot is a call's place at its upstream. The zero slot is none.
type slot struct{}

// awaitSlot waits for the upstream to have room for a charged call.
func (c *call) awaitSlot(context.Context) *reply.Refusal { return nil }

func (s *slot) held() bool { return false }

// headed is told when the reply's head goes out, and whether an event stream follows.
func (s *slot) headed(worked time.Duration, status int, stream bool) {}

// release is told when any call ends. status is 0 if no reply began.
func (s *slot) release(worked time.Duration, status int, end ending) {}
