package proc

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"
)

const (
	// killTimeout bounds the wait for processes that are stuck in the kernel.
	killTimeout = 5 * time.Second
	// reapTimeout bounds the wait for a first process that is killed last, which its child may have stopped.
	reapTimeout = 250 * time.Millisecond
)

// Kill kills every process of the trees, and returns once they have exited.
func Kill(trees ...*Tree) {
	if len(trees) == 0 {
		return
	}
	search := search{marks: make(map[Mark]bool, len(trees))}
	for _, t := range trees {
		search.marks[t.mark] = true
		if t.variable != nil {
			search.variables = append(search.variables, t.variable)
		}
		if t.killLast {
			search.spared = append(search.spared, t.PID())
		} else {
			t.killGroup()
		}
	}
	if search.spared != nil {
		if !search.killFor(reapTimeout) {
			return
		}
		search.spared = nil
		for _, t := range trees {
			t.killGroup()
		}
	}
	search.killFor(killTimeout)
}

// A search finds the processes of some trees.
type search struct {
	marks     map[Mark]bool
	variables [][]byte
	spared    []int // these are only waited for
}

// killFor repeats kill, because a process may fork while the others are being killed. It reports whether any is left after timeout.
func (s search) killFor(timeout time.Duration) bool {
	deadline := time.Now().Add(timeout)
	for pause := 200 * time.Microsecond; s.kill(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
		time.Sleep(pause)
	}
	return false
}

// kill signals every process that it finds, and reports whether any may still be alive.
func (s search) kill() (again bool) {
	pids, err := List()
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist) // a lack of descriptors may pass
	}
	for _, pid := range pids {
		if !s.matches(pid) {
			continue
		}
		if slices.Contains(s.spared, pid) {
			again = again || !exited(pid)
			continue
		}
		// The pid may have been reused since the check. Where the kernel has pidfds, an
		// os.Process always means the same process, so get one and check again.
		process, _ := os.FindProcess(pid)
		if s.matches(pid) && process.Kill() == nil && !exited(pid) {
			again = true
		} else {
			reapOrphan(pid)
		}
		_ = process.Release()
	}
	return again
}

func (s search) matches(pid int) bool {
	if s.marks[MarkOf(pid)] {
		return true
	}
	if s.variables == nil {
		return false
	}
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return slices.ContainsFunc(s.variables, func(variable []byte) bool { return bytes.Contains(environ, variable) })
}

// exited reports whether a process is a zombie with no thread left running.
func exited(pid int) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	return bytes.Contains(status, []byte("\nState:\tZ")) && bytes.Contains(status, []byte("\nThreads:\t1\n"))
}
