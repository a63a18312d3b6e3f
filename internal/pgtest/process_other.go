//go:build !linux

package pgtest

import (
	"errors"
	"syscall"
)

func processAttributes() *syscall.SysProcAttr { return nil }

// Kill needs Linux.
func (*Server) Kill() error { return errors.ErrUnsupported }

// Pause needs Linux.
func (*Server) Pause() error { return errors.ErrUnsupported }

// Resume needs Linux.
func (*Server) Resume() error { return errors.ErrUnsupported }
