package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/drill"
)

func drillCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drill [flags] [-- COMMAND...]",
		Short: "Refuse a client in every way that APIs do, and grade its retries",
		Long: `Refuse a client in every way that APIs do, and grade its retries. The client
should make 30 calls or more, each to a URL of its own under the drill's.

With a command, the drill runs it with WEIR_DRILL_URL set, and grades when it
ends. Without one, it grades on Ctrl-C or SIGTERM, or after --duration. The exit
code is 0 only if the client passes.`,
		Example: `  weir drill -- python3 my_client.py
  weir drill --listen 127.0.0.1:8091 --dialect http,openai --duration 2m`,
	}
	o, duration := drill.Options{Wait: time.Second}, time.Duration(0)
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	flags.SetInterspersed(false)
	listen := flags.String("listen", "127.0.0.1:0", "the `address` to listen on; port 0 picks a free one")
	durationFlag(cmd, &duration, "duration", "grade after this long (default no limit)")
	flags.StringSliceVar(&o.Dialects, "dialect", nil, "the `dialects` to speak, of "+strings.Join(drill.Dialects(), ", ")+" (default all)")
	flags.Float64Var(&o.Refuse, "refuse", 0.8, "the share of calls to refuse")
	durationFlag(cmd, &o.Wait, "wait", "the wait that refusals name, in whole seconds")
	offsetFlag(cmd, &o.Skew, "skew", "set the drill's clock off by this much")
	flags.Uint64Var(&o.Seed, "seed", 0, "repeat the order of an earlier drill (default random)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !flags.Changed("seed") {
			o.Seed = uint64(rand.Uint32())
		}
		d, err := drill.New(o)
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return err
		}
		url := "http://" + listener.Addr().String()
		cmd.PrintErrln("the drill is at", url)
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		if duration > 0 {
			time.AfterFunc(duration, stop)
		}
		if len(args) > 0 {
			child := childCommand(ctx, cmd, args)
			child.Stdout, child.Env = child.Stderr, append(os.Environ(), "WEIR_DRILL_URL="+url) // standard output is the report's
			if err := child.Start(); err != nil {
				return err
			}
			ended := make(chan struct{})
			defer func() { stop(); <-ended }()
			go func() {
				defer close(ended)
				if err := child.Wait(); err != nil { // final errors are part of the drill, so this is no fault
					cmd.PrintErrf("%s: %v\n", args[0], err)
				}
				stop()
			}()
		}
		if err := serveLocally(ctx, listener, d); err != nil {
			return err
		}
		report := d.Report()
		if *asJSON {
			err = printJSON(cmd, report)
		} else {
			_, err = fmt.Fprint(cmd.OutOrStdout(), report)
		}
		if err == nil && !report.Passed {
			return errors.New("the client did not pass the drill")
		}
		return err
	}
	return cmd
}
