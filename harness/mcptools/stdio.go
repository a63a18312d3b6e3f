package mcptools

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/proc"
)

// exitGrace is how long a server has to exit after its input ends, and again after SIGTERM.
const exitGrace = 2 * time.Second

// A stdioLink is a server's process. Unlike the SDK's, it is detached
// from the terminal, and it ends with its descendants even if the program is killed.
type stdioLink struct {
	mcp.Transport
	process *proc.Process
}

func startStdioLink(c Config) (link, error) {
	if _, err := os.Stat(cmp.Or(c.Dir, ".")); err != nil { // Start would blame the command
		return nil, fmt.Errorf("its working directory: %w", err)
	}
	env := environ.Without(os.Environ(), environ.Secrets())
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	p, err := proc.Start(proc.Spec{Command: c.Command, Args: c.Args, Dir: c.Dir, Env: env, StderrLines: 20, StderrBytes: 4096})
	if err != nil {
		return nil, err
	}
	output := &messageReader{Closer: p.Stdout(), lines: bufio.NewReader(p.Stdout())}
	return &stdioLink{&mcp.IOTransport{Reader: output, Writer: p.Stdin(), MaxLineLength: -1}, p}, nil
}

func (l *stdioLink) exitsInTime() bool {
	select {
	case <-l.process.Done():
		return true
	case <-time.After(exitGrace):
		return false
	}
}

func (l *stdioLink) explain(err error) error {
	if l.exitsInTime() {
		if exit := l.process.Exit(); exit.Signal != "" {
			err = fmt.Errorf("%w (signal: %s)", err, exit.Signal)
		} else {
			err = fmt.Errorf("%w (exit code %d)", err, exit.Code)
		}
	}
	if stderr := l.process.Stderr(); stderr != "" {
		return fmt.Errorf("%w; its stderr ends:\n%s", err, stderr)
	}
	return err
}

func (*stdioLink) redact(err error) error { return err }

func (l *stdioLink) close(session *mcp.ClientSession) {
	// End the process first, because closing the session waits for a write that the server may never read.
	_ = l.process.Stdin().Close()
	if !l.exitsInTime() {
		if l.process.Terminate(); !l.exitsInTime() {
			l.process.Kill()
		}
	}
	<-l.process.Done()
	if session != nil {
		_ = session.Close()
	}
	_ = l.process.Stdout().Close()
}

// isClosed tells a connection's end from a reply that cannot be decoded.
func isClosed(err error) bool {
	return errors.Is(err, mcp.ErrConnectionClosed) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.EPIPE)
}

const (
	maxMessage = 16 << 20
	idRoom     = 256 // bytes at either end of a reply, in which its id stands
)

var (
	// messageStart matches a JSON-RPC message, but not a line of a structured log.
	messageStart = regexp.MustCompile(`^\s*\{\s*"(jsonrpc|id|result|error|method|params)"`)
	// replyID finds the id of a reply without spaces, before or after its result.
	replyID = regexp.MustCompile(`^\{(?:"jsonrpc":"2.0",)?"id":(\d+),|,"id":(\d+)(?:,"jsonrpc":"2.0")?\}$`)

	errTooLarge = fmt.Errorf("the server's reply is over %d MiB", maxMessage>>20)
)

// A messageReader keeps from the SDK two things that would end its connection. It leaves out the lines that
// are not messages, since many servers log to stdout. And it replaces a reply that is too large with an error.
type messageReader struct {
	io.Closer
	lines  *bufio.Reader
	unread []byte
}

func (r *messageReader) Read(p []byte) (n int, err error) {
	for len(r.unread) == 0 {
		if r.unread, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// next reads a line, and returns what the SDK gets for it.
func (r *messageReader) next() ([]byte, error) {
	var line []byte
	var cut bool
	for err := bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = r.lines.ReadSlice('\n')
		if line = append(line, part...); len(line) == 0 {
			return nil, err
		}
		if len(line) > maxMessage {
			line, cut = slices.Concat(line[:idRoom], line[len(line)-idRoom:]), true
		}
	}
	if !messageStart.Match(line) {
		return nil, nil
	}
	if !cut {
		return line, nil
	}
	ends := slices.Concat(line[:idRoom], line[len(line)-idRoom:])
	id := replyID.FindSubmatch(bytes.Join(bytes.Fields(ends), nil))
	if id == nil {
		return nil, errTooLarge
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s%s,"error":{"code":%d,"message":%q}}`+"\n", id[1], id[2], jsonrpc.CodeInternalError, errTooLarge), nil
}
