//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// A job is the work for one client process. Run i has the prompt i, and must answer Answer+i.
type job struct {
	Launch         harness.Launch
	Workspace      string
	Runs, Parallel int
	Answer         string
	Notifications  int // in each run, on the fake

	// Only Troupe reads these:
	Config       struct{ Runtimes, MaxRunsPerRuntime, RecycleAfter int }
	Sample       bool
	Observe      bool // each run has an observer, which must get Streamed+i
	Streamed     string
	Conversation bool // the runs are its turns
	Stored       bool // each run is a conversation of its own, and each command needs approval
}

// A measurement is what a client process reports, from after the handshake to the last answer.
type measurement struct {
	CPU, Wall, PeakMB float64
	Marks             []float64 // seconds, at each thousandth answer

	// Only Troupe reports these:
	IdleMB, AllMB     float64   // resident, with its runtimes: after the handshake, and at the peak
	HeapMB, RuntimeMB []float64 // at each tenth of the runs, if sampled
	TurnMillis        []float64 // the CPU of a conversation's turns

	// AllCPU is that of the client and all its descendants, from start to exit.
	AllCPU float64
}

type client []string

func troupe() client   { return client{must.Get(os.Executable()), "troupe"} }
func official() client { return client{"node", filepath.Join(dshtest.Dir(), "bench", "official.js")} }

func (c client) run(j job) (m measurement) {
	cmd := exec.Command(c[0], c[1], string(must.Get(json.Marshal(j))))
	cmd.Stderr = os.Stderr
	// A process that outlives its parent, as bubblewrap's init can, then counts too.
	must.Get(0, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	before := cpuSecondsOf(syscall.RUSAGE_CHILDREN)
	must.Get(0, json.Unmarshal(must.Get(cmd.Output()), &m))
	for err := error(nil); !errors.Is(err, syscall.ECHILD); {
		_, err = syscall.Wait4(-1, nil, 0, nil)
	}
	m.AllCPU = cpuSecondsOf(syscall.RUSAGE_CHILDREN) - before
	return m
}

func repeat[T any](run func() T) (all []T) {
	for range *repeats {
		all = append(all, run())
	}
	return all
}

func sorted[T any](all []T, of func(T) float64) (values []float64) {
	for _, one := range all {
		values = append(values, of(one))
	}
	slices.Sort(values)
	return values
}

func median[T any](all []T, of func(T) float64) float64 { return sorted(all, of)[len(all)/2] }
