package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness"
)

// clusterFlags send the prompts of run and batch to a cluster.
type clusterFlags struct{}

func (*clusterFlags) register(*cobra.Command) {}

// chosen reports whether the command line names a cluster.
func (*clusterFlags) chosen() bool { return false }

// dial returns the cluster's runner, and what closes it. The context bounds only the dialling.
func (*clusterFlags) dial(context.Context, *app) (harness.Runner, func() error, error) {
	return nil, nil, errors.ErrUnsupported
}

// clusterCommands returns the commands that serve and inspect a cluster.
func clusterCommands(*app) []*cobra.Command { return nil }
