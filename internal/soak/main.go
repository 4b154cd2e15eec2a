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
	// isolate reports that the soak has, or is to have, namespaces of its own.
	isolate    bool
	weir, logs string
}

func main() {
	var o options
	flag.DurationVar(&o.length, "time", 10*time.Minute, "how long the load and the faults last, from 30s to 2h")
	flag.Uint64Var(&o.seed, "seed", 0, "the seed of the schedule and the load (default random)")
	flag.BoolVar(&o.isolate, "isolate", true, "use a network and filesystems of the soak's own, if the machine allows")
	flag.StringVar(&o.weir, "weir", "", "the `program` to test, which scripts/soak builds unless it is given")
	flag.StringVar(&o.logs, "logs", "", "a `folder` in which to leave the nodes' logs and the list of calls")
	flag.Parse()
	if o.length < shortest || o.length > longest || o.weir == "" || flag.NArg() > 0 {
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
	ends := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		ends = append(ends, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), ends...)
	defer stop()
	// A closed standard output must not end the soak before its cleanup. Broken sockets raise this signal too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	if inNamespaces() {
		if furnishNamespaces() != nil {
			return statusUnfurnished
		}
	} else if o.isolate {
		status, err := runInNamespaces(ctx)
		if err == nil {
			return status
		} else if ctx.Err() == nil {
			fmt.Printf("This machine gives the soak no namespaces (%v).\n", err)
		}
		o.isolate = false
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
