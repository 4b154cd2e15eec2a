//go:build linux

// Soak runs three gateways, Redis and PostgreSQL under mixed load and a seeded
// schedule of faults, and checks that Weir kept its promises. Run it with
// scripts/soak. docs/testing.md says what it does and what it checks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// The soak keeps every call in memory, which is what bounds its length.
const shortest, longest = 30 * time.Second, 2 * time.Hour

type options struct {
	length time.Duration
	seed   uint64
	// mounts reports that the process has a namespace in which it may mount.
	mounts bool
	logs   string
}

func main() {
	var o options
	flag.DurationVar(&o.length, "time", 10*time.Minute, "how long the load and the faults last, from 30s to 2h")
	flag.Uint64Var(&o.seed, "seed", 0, "the seed of the schedule and the load (default random)")
	flag.BoolVar(&o.mounts, "mounts", true, "fill real filesystems; if false, or if the machine refuses, limit the size of files")
	flag.StringVar(&o.logs, "logs", "", "a `folder` in which to leave the nodes' logs and the list of calls")
	flag.Parse()
	if o.length < shortest || o.length > longest || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	for o.seed == 0 {
		o.seed = rand.Uint64N(1e6)
	}
	os.Exit(run(o))
}

// run returns the exit status.
func run(o options) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if o.mounts && !inNamespace() {
		status, err := runInNamespace(ctx)
		if err == nil {
			return status
		}
		fmt.Printf("This machine gives the soak no filesystem of its own (%v).\n", err)
		o.mounts = false
	}
	if !o.mounts {
		fmt.Println("A limit on the size of a process's files will stand in for a full disk.")
	} else if !mayMount() {
		return statusCannotMount
	}

	err := within(ctx, func(s *scope) { soak(s, o) })
	switch {
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "soak: interrupted; its servers and files are gone")
		return 130
	case errors.Is(err, errChecksFailed):
		return 1
	case err != nil:
		fmt.Fprintln(os.Stderr, "soak:", err)
		return 2
	}
	return 0
}
