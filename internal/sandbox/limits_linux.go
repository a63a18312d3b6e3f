package sandbox

import (
	"fmt"

	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/messages"
)

func limitsOf(policy messages.Sandbox) confine.Limits {
	policy = WithDefaultLimits(policy)
	return confine.Limits{Memory: policy.MaxMemory, Processes: int64(policy.MaxProcesses), Temp: policy.MaxTemp}
}

// limitHint tells a command that it, or an earlier one, was ended for passing a limit.
func limitHint(limits confine.Limits, passed confine.Limit, earlier bool) string {
	var what string
	switch passed {
	case confine.NoLimit:
		return ""
	case confine.Memory:
		what = fmt.Sprintf("%d MiB of memory (Sandbox.MaxMemory)", limits.Memory>>20)
	case confine.Processes:
		what = fmt.Sprintf("%d processes and threads (Sandbox.MaxProcesses)", limits.Processes)
	case confine.Temp:
		what = fmt.Sprintf("%d MiB in $HOME and $TMPDIR (Sandbox.MaxTemp); remove files there before writing more", limits.Temp>>20)
	}
	if earlier {
		return "Anything that earlier commands left running was ended, because the session passed its limit of " + what + "."
	}
	return "The command was ended, because the session passed its limit of " + what + "."
}
