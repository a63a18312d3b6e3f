package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

// runtimeSettings say where and on what model jobs run. A batch may resume with
// others, say on a cluster or with another model, and then only says so.
var runtimeSettings = []string{"runtime", "profile", "patch", batch.SettingModel, "provider", "reasoning-effort", "temperature", batch.SettingWorkspace}

// settings returns the flags that change a job's answer or its check.
func (f *batchFlags) settings(command []string) batch.Settings {
	c := &f.runtime.config
	s := batch.Settings{
		batch.SettingModel: c.Model, "provider": c.Provider, "reasoning-effort": c.ReasoningEffort, batch.SettingWorkspace: f.options.Workspace,
		"agent": f.agent.digest(), batch.SettingSetup: batch.Digest(f.isolation.Setup), batch.SettingCheck: batch.Digest(f.isolation.Check),
		batch.SettingCheckFiles: string(f.checkFiles),
	}
	if f.agent.set.Changed("temperature") {
		s["temperature"] = fmt.Sprint(f.agent.temperature)
	}
	if f.isolation.Isolate {
		s["isolate"] = "true"
	}
	switch {
	case f.cluster.chosen():
		s["runtime"], s[batch.SettingWorkspace] = "cluster", ""
	case f.runtime.fake:
		s["runtime"] = "fake"
	case len(command) > 0:
		s["runtime"] = "command"
	case f.runtime.choice.isDsh():
		s["runtime"], s["profile"], s["patch"] = "dsh", f.runtime.choice.options.Profile, batch.Digest(strings.Join(f.runtime.choice.options.Patches, "\x00"))
	}
	maps.DeleteFunc(s, func(_, value string) bool { return value == "" })
	return s
}

// checkSettings keeps a resumed batch from silently mixing rows that do not compare. A
// forgotten --isolate would even let the remaining jobs loose on the real workspaces.
func (r *batchRun) checkSettings() error {
	var names []string
	allowed := true
	for _, name := range r.history.Changed(r.all, r.options.Settings, runtimeSettings) {
		allowed = allowed && (r.allowChanges || slices.Contains(runtimeSettings, name))
		switch name {
		case "runtime":
			names = append(names, "the runtime")
		case batch.SettingFields:
			names = append(names, "the fields that --setup and --check get")
		case "agent":
			names = append(names, "the agent (--instructions, --tools, --schema, --mcp)")
		default:
			names = append(names, "--"+name)
		}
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
