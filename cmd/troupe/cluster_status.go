package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

func statusCommand(a *app) *cobra.Command {
	var f clusterFlags
	var asJSON, onlyBacklog bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a cluster's waiting runs, and its nodes' health and load",
		Long: `Show how many runs wait for a node (the backlog), and each node's health, model,
load and failures. A node that does not answer within a second is "silent".
Without --nats, the server is ` + nats.DefaultURL + `.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			f.url = cmp.Or(f.url, nats.DefaultURL)
			client, err := f.client(a)
			if err != nil {
				return err
			}
			var backlog int
			var nodes []cluster.NodeStatus
			if onlyBacklog || !asJSON {
				backlog, err = client.Backlog(a.draining)
			}
			if err == nil && !onlyBacklog {
				nodes, err = client.Nodes(a.draining)
			}
			switch {
			case err != nil:
				return err
			case onlyBacklog:
				_, err = fmt.Fprintln(a.stdout, backlog)
			case asJSON:
				_, err = a.stdout.Write(statusJSON(nodes))
			default:
				_, err = a.stdout.Write(statusTable(nodes, backlog, time.Now()))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the nodes as JSON")
	cmd.Flags().BoolVar(&onlyBacklog, "backlog", false, "print only the number of runs that wait")
	f.register(cmd)
	return cmd
}

func statusJSON(nodes []cluster.NodeStatus) []byte {
	type nodeWithState struct {
		State string `json:"state"`
		cluster.NodeStatus
	}
	all := make([]nodeWithState, len(nodes))
	for i, node := range nodes {
		all[i] = nodeWithState{stateOf(node), node}
	}
	encoded, _ := json.Marshal(all) // it was read from JSON
	return batch.JSONLine(jsontext.Value(encoded))
}

func stateOf(node cluster.NodeStatus) string {
	switch {
	case node.Silent:
		return "silent"
	case node.Draining:
		return "draining"
	case node.Unwell != "":
		return "unwell"
	}
	return "serving"
}

// failuresOf counts a node's failed runs, and lists them by kind. A run that its caller cancelled is not one.
func failuresOf(node cluster.NodeStatus) (failed int, byKind string) {
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(node.Outcomes)) {
		if kind != "ok" && kind != "canceled" {
			failed += node.Outcomes[kind]
			kinds = append(kinds, fmt.Sprint(node.Outcomes[kind], " ", safeCell(kind)))
		}
	}
	return failed, strings.Join(kinds, ", ")
}

// safeCell makes a node's text safe for a table, also one that is piped to a terminal.
func safeCell(text string) string { return sanitize(oneLine(text)) }

func statusTable(nodes []cluster.NodeStatus, backlog int, now time.Time) []byte {
	var out bytes.Buffer
	var notes []byte
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) } // writing to a buffer cannot fail
	row("NODE\tHOST\tPID\tSTATE\tRUNS\tSESSIONS\tRESTARTS\tOK\tFAILED\tMODEL")
	answering, runs, capacity := 0, 0, 0
	for _, node := range nodes {
		id := safeCell(node.ID)
		if node.Silent { // its figures are out of date
			row("%s\t%s\t%d\t%s\t-\t-\t-\t-\t-\t%s", id, safeCell(node.Host), node.PID, stateOf(node), safeCell(node.Model))
			notes = fmt.Appendf(notes, "%s does not answer: it has died, is paused or is cut off, and last reported %v ago\n",
				id, max(0, now.Sub(node.Seen)).Round(time.Second))
			continue
		}
		failed, byKind := failuresOf(node)
		row("%s\t%s\t%d\t%s\t%d/%d\t%d\t%d\t%d\t%d\t%s", id, safeCell(node.Host), node.PID, stateOf(node),
			node.Runs, node.Capacity, node.Sessions, node.Stats.Restarts, node.Outcomes["ok"], failed, safeCell(node.Model))
		for _, r := range node.Stats.Runtimes {
			pid := "-" // it is the bundled runtime, or is not running
			if r.PID != 0 {
				pid = strconv.Itoa(r.PID)
			}
			row("  runtime %d\t\t%s\t%s\t%d\t\t%d\t\t\t", r.ID, pid, safeCell(string(r.State)), r.Runs, r.Restarts)
		}
		if node.Unwell != "" {
			notes = fmt.Appendf(notes, "%s is unwell: %s\n", id, safeCell(node.Unwell))
		}
		if failed > 0 {
			notes = fmt.Appendf(notes, "%s has failed runs: %s\n", id, byKind)
		}
		answering, runs, capacity = answering+1, runs+node.Runs, capacity+node.Capacity
	}
	_ = table.Flush()
	out.Write(notes)
	return fmt.Appendf(out.Bytes(), "nodes: %d, slots in use: %d of %d, backlog: %d\n", answering, runs, capacity, backlog)
}
