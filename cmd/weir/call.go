package main

import "github.com/spf13/cobra"

func callerCommands() []*cobra.Command { return nil }
