package proc

import (
	"os"
	"time"
)

// A pipe is the read end of a child's output.
type pipe struct{ file *os.File }

// cut ends reads soon. Windows pipes have no deadlines, so a descendant that
// was kept, and holds the pipe open, is waited for a little.
func (p *pipe) cut() { time.AfterFunc(500*time.Millisecond, func() { _ = p.Close() }) }

func (p *pipe) Read(b []byte) (int, error) { return p.file.Read(b) }

func (p *pipe) Close() error { return p.file.Close() }
