package proc

import (
	"os"
	"time"
)

// A Pipe is the read end of a child's output.
type Pipe struct{ file *os.File }

// NewPipe takes over file.
func NewPipe(file *os.File) *Pipe { return &Pipe{file: file} }

// EndAfterBuffered gives readers a short time, and then closes the pipe. Windows pipes
// have no deadlines, and a descendant that keeps running may hold the pipe open.
func (p *Pipe) EndAfterBuffered() { time.AfterFunc(500*time.Millisecond, func() { _ = p.Close() }) }

func (p *Pipe) Read(b []byte) (int, error) { return p.file.Read(b) }

// Discard does nothing, because [Pipe.EndAfterBuffered] closes the pipe.
func (*Pipe) Discard() {}

// Close closes the pipe.
func (p *Pipe) Close() error { return p.file.Close() }
