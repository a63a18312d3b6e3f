package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

// adoptEarlierRows checks that the earlier rows fit this batch. It returns the rows to save for the jobs that have moved.
func (r *batchRun) adoptEarlierRows() (lines []byte, err error) {
	moved := r.history.Move(r.all, r.options.Settings)
	for _, row := range moved {
		lines = append(lines, batch.JSONLine(row)...)
	}
	if len(moved) > 0 {
		r.app.stderr.notef("not running again %s that succeeded at another place in the file", plural(len(moved), "job"))
	}
	return lines, r.checkSettings()
}

// runtimeSettings say where and on what model jobs run. A resumed batch
// that changes them, say to use a cluster, prints a note and is not refused.
var runtimeSettings = []string{"runtime", "profile", "patch", batch.SettingModel, "provider", "reasoning-effort", "temperature", batch.SettingWorkspace}

// settings returns the flags that change a job's answer or its check.
func (r *batchRun) settings() batch.Settings {
	s, c := r.scriptSettings(), &r.runtime.config
	s[batch.SettingModel], s["provider"], s["reasoning-effort"] = c.Model, c.Provider, c.ReasoningEffort
	s[batch.SettingWorkspace], s["agent"] = r.options.Workspace, r.agent.digest()
	if r.changed("temperature") != "" {
		s["temperature"] = fmt.Sprint(r.agent.temperature)
	}
	if r.isolation.Isolate {
		s["isolate"] = "true"
	}
	switch choice := &r.runtime.choice; {
	case r.cluster.chosen():
		s["runtime"], s[batch.SettingWorkspace] = "cluster", ""
	case r.runtime.fake:
		s["runtime"] = "fake"
	case len(r.runtime.command) > 0:
		s["runtime"] = "command"
	case choice.dsh:
		s["runtime"], s["profile"], s["patch"] = "dsh", choice.options.Profile, batch.Digest(strings.Join(choice.options.Patches, "\x00"))
	}
	maps.DeleteFunc(s, func(_, value string) bool { return value == "" })
	return s
}

// settingNames describe the settings that are not a flag of the same name.
var settingNames = map[string]string{
	"runtime":           "the runtime",
	"agent":             "the agent (--instructions, --tools, --schema, --mcp)",
	batch.SettingFields: "the fields that --setup and --check get",
}

// checkSettings keeps a resumed batch from silently mixing rows that do not compare. A
// forgotten --isolate would even let the remaining jobs change the real workspaces.
func (r *batchRun) checkSettings() error {
	var names []string
	allowed := true
	for _, name := range r.history.Changed(r.all, r.options.Settings, runtimeSettings) {
		allowed = allowed && (r.allowChanges || slices.Contains(runtimeSettings, name))
		names = append(names, cmp.Or(settingNames[name], "--"+name))
	}
	if !allowed {
		return usagef("the jobs that succeeded in %s differ from this batch in %s: give the same flags, choose another --out, or add --allow-changes to mix the two",
			r.out, strings.Join(names, ", "))
	}
	if len(names) > 0 {
		r.app.stderr.notef("the jobs that succeeded earlier differ from this batch in %s, and are not run again", strings.Join(names, ", "))
	}
	return nil
}
