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

// killTimeout bounds the wait for processes that are stuck in the kernel.
const killTimeout = 5 * time.Second

// Kill kills every process of the trees, and returns once they have exited.
func Kill(trees ...*Tree) {
	if len(trees) == 0 {
		return
	}
	search := search{marks: make(map[Mark]bool, len(trees))}
	for _, t := range trees {
		t.killGroup()
		search.marks[t.mark] = true
		if t.variable != nil {
			search.variables = append(search.variables, t.variable)
		}
	}
	// Repeat until none is found, because a process may fork while the others are being killed.
	deadline := time.Now().Add(killTimeout)
	for pause := 200 * time.Microsecond; search.kill() && time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
	}
}

// A search finds the processes of some trees.
type search struct {
	marks     map[Mark]bool
	variables [][]byte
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
