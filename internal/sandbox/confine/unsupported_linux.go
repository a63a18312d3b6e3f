//go:build !amd64 && !arm64

package confine

import (
	"errors"
	"os/exec"
	"runtime"

	"github.com/troupe/troupe/internal/proc"
)

// Check fails on this architecture.
func Check() error { return errors.New("the sandbox does not support " + runtime.GOARCH) }

// NamespaceFilter fails.
func NamespaceFilter(bool) ([]byte, error) { return nil, Check() }

// A Session starts nothing on this architecture.
type Session struct{ Network, KeepDaemons bool }

// Start fails.
func (*Session) Start(*exec.Cmd, Paths) (*proc.Tree, error) { return nil, Check() }

// Stop does nothing.
func (*Session) Stop() {}

// StopTree does nothing.
func (*Session) StopTree(*proc.Tree) {}

// WaitTree does nothing.
func (*Session) WaitTree(*proc.Tree) {}

// Close does nothing.
func (*Session) Close() {}
