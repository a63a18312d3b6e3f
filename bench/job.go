//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// A job is the work for one client process. Run i has the prompt i, and must answer Answer+i.
type job struct {
	Launch         harness.Launch
	Workspace      string
	Runs, Parallel int
	Answer         string
	Notifications  int // in each run, on the fake

	// Only the Go clients read these:
	Warmup       int    // the runs before those that are measured
	Streamed     string // a run's observer must get Streamed+i
	Conversation bool   // the runs are its turns

	// Only Troupe reads these:
	Config  struct{ MaxRunsPerRuntime, RecycleAfter int }
	Coding  bool          // the agent is the default one, and not one with the tool echo
	Stored  bool          // each run is a conversation of its own, and each command needs approval
	Stagger time.Duration // between the starts of the first runs
	Sample  bool
}

// A measurement is what a client process reports, from after the warm-up to the last answer.
type measurement struct {
	CPU, Wall         float64   // in seconds
	IdleMB, PeakMB    float64   // resident
	HeapMB, RuntimeMB []float64 // after each tenth of the runs, if sampled

	// AllCPU is that of the client and all its descendants, from start to exit.
	AllCPU float64
}

// A client is a command, less the job.
type client []string

func (c client) run(j job) (m measurement) {
	cmd := exec.Command(c[0], c[1], string(must.Get(json.Marshal(j))))
	cmd.Stderr = os.Stderr
	// A process that outlives its parent, as bubblewrap's init can, then counts too.
	must.Get(0, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	before := cpuSeconds(syscall.RUSAGE_CHILDREN)
	must.Get(0, json.Unmarshal(must.Get(cmd.Output()), &m))
	for err := error(nil); !errors.Is(err, syscall.ECHILD); {
		_, err = syscall.Wait4(-1, nil, 0, nil)
	}
	m.AllCPU = cpuSeconds(syscall.RUSAGE_CHILDREN) - before
	return m
}

func cpuSeconds(who int) float64 {
	var usage syscall.Rusage
	must.Get(0, syscall.Getrusage(who, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}
