package proc

import (
	"os"
	"time"
)

// A pipe is the read end of a child's output.
type pipe struct{ file *os.File }

// endAfterBuffered gives readers a short time, and then closes the pipe. Windows pipes
// have no deadlines, and a descendant that keeps running may hold the pipe open.
func (p *pipe) endAfterBuffered() { time.AfterFunc(500*time.Millisecond, func() { _ = p.Close() }) }

func (p *pipe) Read(b []byte) (int, error) { return p.file.Read(b) }

func (p *pipe) Close() error { return p.file.Close() }
