package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/must"
)

var errDown = errors.New("the server is down")

// processAttributes end the server with the tests, however they end.
// A process group of its own makes the kernel resume it then, if it is paused.
func processAttributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT, Setpgid: true}
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attributes
}

// Kill ends all the server's processes at once, as a crash would, and waits until they are gone.
func (s *Server) Kill() error {
	pids, err := s.signal(syscall.SIGKILL)
	if err != nil {
		return err
	}
	<-s.exited
	s.process = nil
	for slices.ContainsFunc(pids, must.Alive) {
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Pause stops all the server's processes. Its connections stay open, and new ones get no answer.
func (s *Server) Pause() error {
	_, err := s.signal(syscall.SIGSTOP)
	return err
}

// Resume undoes Pause.
func (s *Server) Resume() error {
	_, err := s.signal(syscall.SIGCONT)
	return err
}

// signal reaches each of the server's processes by its id, since they share no process group.
func (s *Server) signal(signal syscall.Signal) (pids []int, err error) {
	if s.process == nil {
		return nil, errDown
	}
	// While it is stopped, it neither starts a child nor frees a child's id.
	if err := s.process.Signal(syscall.SIGSTOP); err != nil {
		return nil, err
	}
	for must.Alive(s.process.Pid) && status(s.process.Pid).state != 'T' {
		time.Sleep(time.Millisecond)
	}
	pids = append(children(s.process.Pid), s.process.Pid)
	for _, pid := range pids {
		err = errors.Join(err, syscall.Kill(pid, signal))
	}
	return pids, err
}

func children(parent int) (pids []int) {
	for _, path := range must.Get(filepath.Glob("/proc/[0-9]*")) {
		if pid := must.Get(strconv.Atoi(filepath.Base(path))); status(pid).parent == parent {
			pids = append(pids, pid)
		}
	}
	return pids
}

type processStatus struct {
	state  rune
	parent int
}

func status(pid int) (s processStatus) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	_, _ = fmt.Sscanf(string(afterName), " %c %d", &s.state, &s.parent) // it is zero if the process is gone
	return s
}
