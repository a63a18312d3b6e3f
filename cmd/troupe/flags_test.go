package main

import (
	"cmp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/must"
)

func TestHelpGroupsFlagsByPurpose(t *testing.T) {
	_, flags, _ := strings.Cut(invoke(t, "batch", "--help").exits(exitOK).stdout.String(), "Common flags:\n")
	common, rest, _ := strings.Cut(flags, "\n\n")
	must.Contain(t, common, "--out ", "--parallel ", "--resume ", "--model ")
	must.True(t, strings.Count(common, "\n") < 10, "each other flag has a group, but the common ones are:\n%s", common)
	_, sandbox, _ := strings.Cut(rest, "Sandbox flags:\n")
	sandbox, _, _ = strings.Cut(sandbox, "\n\n")
	must.Contain(t, sandbox, "--network ", "--no-sandbox ")
}

func TestAClientRefusesTheFlagsThatOnlyANodeUses(t *testing.T) {
	var f runtimeFlags
	f.register(new(cobra.Command))
	values := map[string]string{"bool": "true", "duration": "1s", "func": "1G"}
	for _, name := range flagNames(f.set, append(modelFlags, "runtime")...) {
		flag := "--" + name + "=" + cmp.Or(values[f.set.Lookup(name).Value.Type()], "1")
		invoke(t, "run", "hi", "--nats", "nats://unused.invalid", flag).exits(exitUsage, "--"+name+" has no effect on a cluster")
	}
}

func TestAValueThatWouldBeTakenAsNoneIsRefused(t *testing.T) {
	for _, flag := range []string{"--tools", "--data-field", "--patch", "--allow-write", "--env"} {
		invoke(t, "batch", "-", flag, "").exits(exitUsage, flag+" is empty")
		invoke(t, "batch", "-", flag, "a", flag, "b,", flag, "").exits(exitUsage, flag+" is empty")
	}
	invoke(t, "run", "hi", "--max-memory", "0.0G").exits(exitUsage, "give a size")
}

// Shell completion lists every command and flag, whatever the groups say.
func TestHelpListsEveryFlag(t *testing.T) {
	complete := func(args ...string) (words []string) {
		for line := range strings.Lines(invoke(t, append([]string{cobra.ShellCompNoDescRequestCmd}, args...)...).exits(exitOK).stdout.String()) {
			words = append(words, strings.TrimSpace(line))
		}
		return words[:len(words)-1] // the last is a directive to the shell
	}
	commands := append(complete(""), "", "completion bash")
	for _, name := range complete("sessions", "") {
		commands = append(commands, "sessions "+name)
	}
	for _, command := range commands {
		help := invoke(t, strings.Fields(command+" --help")...).exits(exitOK).stdout.String()
		for _, flag := range complete(strings.Fields(command + " --")...) {
			must.Contain(t, help, flag+" ")
		}
	}
}
