package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cluster"
)

func statusCommand(a *app) *cobra.Command {
	var f clusterFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a cluster's nodes, runtimes and load",
		Long: `Show a cluster's nodes, their runtimes and their load. A node that does not
answer is shown as it last reported. Without --nats, the server is ` + nats.DefaultURL + `.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if !cmd.Flags().Changed("nats") {
				f.url = nats.DefaultURL
			}
			client, closeClient, err := f.client(a.draining)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, closeClient()) }()
			nodes, err := client.Nodes(a.draining)
			if err != nil {
				return joinError(a.draining, err)
			}
			if asJSON {
				return json.NewEncoder(a.stdout).Encode(nodes)
			}
			_, err = a.stdout.Write(statusTable(nodes, time.Now()))
			return err
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the nodes as JSON")
	f.register(cmd)
	return cmd
}

func statusTable(nodes []cluster.NodeStatus, now time.Time) []byte {
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) } // writing to a buffer cannot fail
	row("NODE\tHOST\tPID\tSTATE\tRUNS\tSESSIONS\tRESTARTS\tSEEN")
	runs, capacity := 0, 0
	for _, node := range nodes {
		state := "serving"
		if node.Draining {
			state = "draining"
		} else if node.Unwell != "" {
			state = "unwell"
		}
		row("%s\t%s\t%d\t%s\t%d/%d\t%d\t%d\t%v ago", oneLine(node.ID), oneLine(node.Host), node.PID, state,
			node.Runs, node.Capacity, node.Sessions, node.Stats.Restarts, max(0, now.Sub(node.Seen)).Round(time.Second))
		for _, r := range node.Stats.Runtimes {
			row("  runtime %d\t\t%d\t%s\t%d\t\t%d\t", r.ID, r.PID, oneLine(string(r.State)), r.Runs, r.Restarts)
		}
		runs, capacity = runs+node.Runs, capacity+node.Capacity
	}
	_ = table.Flush()
	for _, node := range nodes {
		if node.Unwell != "" {
			fmt.Fprintf(&out, "%s is unwell: %s\n", oneLine(node.ID), oneLine(node.Unwell))
		}
	}
	return fmt.Appendf(out.Bytes(), "nodes: %d, slots in use: %d of %d\n", len(nodes), runs, capacity)
}
