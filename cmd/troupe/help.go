package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type flagGroup struct{ title, names string }

// flagGroups are the sections of a long help, in their order. A flag that none names is in the first.
var flagGroups = []flagGroup{
	{"Common", "out parallel resume dry-run session continue model workspace timeout fake"},
	{"Jobs", "format template template-file id-field data-field limit repeat allow-changes"},
	{"Isolation and checks", "isolate setup setup-network check check-files check-timeout"},
	{"Agent", "instructions instructions-file tools schema mcp"},
	{"Model", "provider reasoning-effort temperature max-tokens context-window"},
	{"Spending and failures", "price total-tokens job-tokens max-steps retries max-failures"},
	{"Sandbox", "network allow-host package-caches read-only allow-read allow-write env max-memory max-processes max-temp no-sandbox"},
	{"Runtime", "runtime state-dir store runtimes runs-per-runtime start-timeout request-timeout verbose"},
	{"dsh", "cache-dir wheel profile patch"},
	{"Cluster", "nats cluster cluster-key nats-creds nats-nkey nats-ca nats-cert nats-key"},
}

// maxUngrouped is how many flags are easy to read as one list.
const maxUngrouped = 15

func init() { cobra.AddTemplateFunc("groupFlags", groupFlags) }

// withGroupedFlags returns cobra's usage template with [groupFlags] in place of its one list.
func withGroupedFlags(template string) string {
	return strings.Replace(template, "Flags:\n{{.LocalFlags.FlagUsages", "{{groupFlags .LocalFlags", 1)
}

func groupFlags(all *pflag.FlagSet) string {
	sets, count := make([]pflag.FlagSet, len(flagGroups)), 0
	all.VisitAll(func(flag *pflag.Flag) {
		group := slices.IndexFunc(flagGroups, func(g flagGroup) bool {
			return slices.Contains(strings.Fields(g.names), flag.Name)
		})
		sets[max(group, 0)].AddFlag(flag)
		count++
	})
	if count <= maxUngrouped {
		return "Flags:\n" + all.FlagUsages()
	}
	var sections []string
	for i := range sets {
		if sets[i].HasFlags() {
			sections = append(sections, flagGroups[i].title+" flags:\n"+sets[i].FlagUsages())
		}
	}
	return strings.Join(sections, "\n")
}
