//go:build unix

package proc

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// maxPipeBuffer is the most that a pipe holds, unless root has raised the limit.
const maxPipeBuffer = 1 << 20

// A pipe is the read end of a child's output.
type pipe struct {
	file    *os.File
	drained int
}

// endAfterBuffered makes reads return what the pipe holds now and then io.EOF, even if a descendant has it open.
func (p *pipe) endAfterBuffered() { _ = p.file.SetReadDeadline(time.Unix(0, 1)) }

func (p *pipe) Read(b []byte) (int, error) {
	n, err := p.file.Read(b)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	raw, err := p.file.SyscallConn()
	if err == nil && p.drained <= maxPipeBuffer { // anything more comes from a descendant
		err = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), b) })
	}
	if err != nil || n <= 0 {
		return 0, io.EOF
	}
	p.drained += n
	return n, nil
}

func (p *pipe) Close() error { return p.file.Close() }
