//go:build linux

package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// patience is how long a caller waits for a whole reply. No fault lasts nearly as long.
const patience = 40 * time.Second

var transport = &http.Transport{MaxIdleConnsPerHost: 8, DisableCompression: true}

// A request is what a caller means to do.
type request struct {
	script
	kind        history.Kind
	node        int
	caller, key string
	// cost is 1 unless it is set, and upload is the size of the body.
	cost, upload int
	header       http.Header
	// get, if set, is a path to read in place of posting to the kind's route.
	get string
	// leave, if set, is when the caller hangs up.
	leave time.Duration
	// read, if set, reads the body of a reply that is no refusal.
	read func(*history.Call, io.Reader) error
}

// send makes a request. Like a load balancer, it goes on to the next node if it cannot connect, and never otherwise.
func (f *fleet) send(ctx context.Context, r request) *history.Call {
	for tries := 1; ; tries++ {
		c := &history.Call{Kind: r.kind, Node: r.node, Caller: r.caller, Key: r.key, Cost: max(r.cost, 1), Source: -1}
		f.journal.open(c, r.script)
		f.exchange(ctx, r, c)
		if !c.Unsent || tries == nodeCount {
			return c
		}
		r.node = (r.node + 1) % nodeCount
	}
}

func (f *fleet) exchange(ctx context.Context, r request, c *history.Call) {
	if r.leave > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, r.leave)
		defer cancel()
	}
	// The call ends before the gateway can learn of a hang-up.
	wire, hangUp := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer hangUp()
	left := make(chan time.Time, 1)
	stay := context.AfterFunc(ctx, func() {
		left <- time.Now()
		hangUp()
	})

	c.Began = time.Now()
	reply, err := transport.RoundTrip(f.prepare(wire, r, c.ID))
	if err == nil {
		defer reply.Body.Close()
		err = r.receive(reply, c)
	}
	c.Ended = time.Now()
	if !stay() && err != nil {
		c.Left, c.Ended = true, <-left
	}
	if err != nil {
		op, ok := errors.AsType[*net.OpError](err)
		c.Err, c.Unsent = err.Error(), ok && op.Op == "dial"
	}
}

func (f *fleet) prepare(ctx context.Context, r request, id int) *http.Request {
	method, path, body := http.MethodGet, r.get, io.Reader(nil)
	if path == "" {
		method, path, body = http.MethodPost, "/"+string(r.kind), strings.NewReader(`"`+strings.Repeat("u", r.upload)+`"`)
	}
	out, err := http.NewRequestWithContext(ctx, method, "http://"+f.nodes[r.node].addr+path, body)
	f.must(err)
	out.GetBody = nil // or the transport would hide a dropped request by sending it again
	if r.header != nil {
		out.Header = r.header.Clone()
	}
	out.Header.Set(callHeader, strconv.Itoa(id))
	if secret := f.secrets[r.caller]; secret != "" {
		out.Header.Set("Authorization", "Bearer "+secret)
	} else {
		out.Header.Set("X-Tenant", r.caller)
	}
	if r.key != "" {
		out.Header.Set("Idempotency-Key", r.key)
	}
	return out
}

func (r request) receive(reply *http.Response, c *history.Call) (err error) {
	c.Status, c.Refused, c.Replayed = reply.StatusCode, reply.Header.Get("Weir-Refused") != "", reply.Header.Get("Idempotent-Replayed") == "true"
	if source, err := strconv.Atoi(reply.Header.Get(callHeader)); err == nil {
		c.Source = source
	}
	if c.Status >= http.StatusBadRequest {
		var problem struct {
			Code string `json:"code"`
		}
		err = json.UnmarshalRead(reply.Body, &problem)
		c.Code = problem.Code
		return err
	}
	sum := crc32.NewIEEE()
	body := io.TeeReader(reply.Body, sum)
	if r.read != nil {
		err = r.read(c, body)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, body)
	}
	c.Sum = sum.Sum32()
	return err
}
