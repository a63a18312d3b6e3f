//go:build !amd64 && !arm64

package confine

import (
	"errors"
	"os/exec"
	"runtime"

	"github.com/troupe/troupe/internal/proc"
)

var errArchitecture = errors.New("the sandbox does not support " + runtime.GOARCH)

// Check fails on this architecture.
func Check(string) (Mode, error) { return Mode{}, errArchitecture }

// NamespaceFilter fails.
func NamespaceFilter(bool) ([]byte, error) { return nil, errArchitecture }

// A Session starts nothing on this architecture.
type Session struct{ Options }

// Start fails.
func (*Session) Start(*exec.Cmd, Paths) (*proc.Tree, error) { return nil, errArchitecture }

// Passed returns no limit.
func (*Session) Passed(*proc.Tree) (limit Limit, earlier bool) { return NoLimit, false }

// Stop does nothing.
func (*Session) Stop() {}

// StopTree does nothing.
func (*Session) StopTree(*proc.Tree) {}

// WaitTree does nothing.
func (*Session) WaitTree(*proc.Tree) {}

// Close does nothing.
func (*Session) Close() {}

// Idle reports that there are no processes.
func (*Session) Idle() bool { return true }
