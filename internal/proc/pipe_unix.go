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

// A Pipe is the read end of a child's output.
type Pipe struct {
	file    *os.File
	drained int
}

// NewPipe takes over file.
func NewPipe(file *os.File) *Pipe { return &Pipe{file: file} }

// EndAfterBuffered makes reads return what the pipe holds now and then io.EOF, even if a descendant has it open.
func (p *Pipe) EndAfterBuffered() { _ = p.file.SetReadDeadline(time.Unix(0, 1)) }

func (p *Pipe) Read(b []byte) (int, error) {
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

// Discard reads on after [Pipe.EndAfterBuffered], until the last descendant closes the pipe or Close is called,
// so that none of them dies of SIGPIPE. It reads slowly, so that one that never stops writing costs little.
func (p *Pipe) Discard() {
	_ = p.file.SetReadDeadline(time.Time{})
	for buffer := make([]byte, 1); ; time.Sleep(10 * time.Millisecond) {
		if _, err := p.file.Read(buffer); err != nil {
			return
		}
		if len(buffer) == 1 { // most pipes never get this far
			buffer = make([]byte, 64<<10)
		}
	}
}

// Close closes the pipe.
func (p *Pipe) Close() error { return p.file.Close() }
