package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/troupe/troupe/messages"
)

const defaultMaxTemp = 10 << 30

// defaultLimits leave half of the machine, or of the container, to the host and the other sessions.
var defaultLimits = sync.OnceValue(func() messages.Sandbox {
	memory := cgroupLimit("memory", "memory.max", "memory.limit_in_bytes")
	var kib int64
	info, _ := os.ReadFile("/proc/meminfo")
	if _, err := fmt.Sscanf(string(info), "MemTotal: %d", &kib); err == nil {
		memory = min(memory, kib<<10)
	}
	processes := min(int64(max(1024, 128*runtime.NumCPU())), cgroupLimit("pids", "pids.max", "pids.max")/2)
	return messages.Sandbox{MaxMemory: memory / 2, MaxProcesses: int(processes), MaxTemp: defaultMaxTemp}
})

// cgroupLimit returns the lowest limit of the host's cgroup and those above it. Versions 2 and 1 name the file differently.
func cgroupLimit(controller, file2, file1 string) int64 {
	var limit int64 = math.MaxInt64
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != controller {
			continue
		}
		file := file2
		if fields[1] != "" {
			file = file1
		}
		for group, last := filepath.Clean(fields[2]), ""; group != last; group, last = filepath.Dir(group), group {
			content, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", fields[1], group, file))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64); err == nil {
				limit = min(limit, n)
			}
		}
	}
	return limit
}

// InheritLimits returns policy, with the limits of from where it sets none.
func InheritLimits(policy, from messages.Sandbox) messages.Sandbox {
	policy.MaxMemory = cmp.Or(policy.MaxMemory, from.MaxMemory)
	policy.MaxProcesses = cmp.Or(policy.MaxProcesses, from.MaxProcesses)
	policy.MaxTemp = cmp.Or(policy.MaxTemp, from.MaxTemp)
	return policy
}

// WithDefaultLimits returns policy, with this machine's default limits where it sets none.
func WithDefaultLimits(policy messages.Sandbox) messages.Sandbox {
	return InheritLimits(policy, defaultLimits())
}

// setsLimits reports whether policy has a limit of its own.
func setsLimits(policy messages.Sandbox) bool {
	return policy.MaxMemory != 0 || policy.MaxProcesses != 0 || policy.MaxTemp != 0
}

func checkLimits(policy messages.Sandbox) error {
	if policy.MaxMemory < 0 || policy.MaxProcesses < 0 || policy.MaxTemp < 0 {
		return errors.New("Sandbox.MaxMemory, MaxProcesses and MaxTemp cannot be negative")
	}
	return nil
}

// refuseLinuxSettings is for where the settings that need the bundled runtime on Linux cannot hold.
func refuseLinuxSettings(policy messages.Sandbox, where string) error {
	switch {
	case len(policy.AllowHosts) > 0:
		return fmt.Errorf("Sandbox.AllowHosts cannot hold %s: %w", where, errors.ErrUnsupported)
	case setsLimits(policy):
		return fmt.Errorf("Sandbox.MaxMemory, MaxProcesses and MaxTemp cannot hold %s: %w", where, errors.ErrUnsupported)
	}
	return nil
}
