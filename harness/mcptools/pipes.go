package mcptools

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxMessage = 16 << 20
	idRoom     = 256 // bytes at either end of a reply, in which its id stands
)

var (
	messageStart = regexp.MustCompile(`^\s*\{\s*"(jsonrpc|id|result|error|method|params)"`)
	// replyID finds the id of a reply without spaces, before or after its result.
	replyID = regexp.MustCompile(`^\{(?:"jsonrpc":"2.0",)?"id":(\d+),|,"id":(\d+)(?:,"jsonrpc":"2.0")?\}$`)

	errTooLarge = fmt.Errorf("the server's reply is over %d MiB", maxMessage>>20)
)

// pipes are the transport to a server's process, with a message on each line. The SDK's own is slower, waits in a
// write past its context, and ends the connection for a reply that is too large, or for a log on stdout.
type pipes struct {
	stdin   io.WriteCloser
	stdout  io.Closer
	lines   *bufio.Reader
	writing chan struct{} // full during a write
}

func newPipes(stdin io.WriteCloser, stdout io.ReadCloser) *pipes {
	return &pipes{stdin, stdout, bufio.NewReaderSize(stdout, 64<<10), make(chan struct{}, 1)}
}

func (p *pipes) Connect(context.Context) (mcp.Connection, error) { return p, nil }

func (p *pipes) SessionID() string { return "" }

func (p *pipes) Close() error { return errors.Join(p.stdin.Close(), p.stdout.Close()) }

func (p *pipes) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err := cmp.Or(err, ctx.Err()); err != nil { // or the select could send a call that is cancelled already
		return err
	}
	select {
	case p.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	written := make(chan error, 1)
	go func() { // it outlasts ctx, since half a line would spoil the next
		_, err := p.stdin.Write(append(line, '\n'))
		written <- err
		<-p.writing
	}()
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pipes) Read(context.Context) (jsonrpc.Message, error) {
	for {
		switch line, err := p.nextLine(); {
		case err != nil:
			return nil, err
		case bytes.Contains(line, []byte("}{")) && !json.Valid(line): // the SDK would drop a second message, whose call would wait
			return nil, errors.New("the server wrote a line that is not one JSON value")
		case line != nil:
			return jsonrpc.DecodeMessage(line)
		}
	}
}

// isMessage tells a JSON-RPC message, even a faulty one, from a line of a log, even one in JSON.
func isMessage(line []byte) bool {
	return messageStart.Match(line) && (bytes.Contains(line, []byte(`"jsonrpc"`)) || bytes.Contains(line, []byte(`"id"`)))
}

// nextLine returns nil for a line that is no message, and an error reply in place of a reply that is too large.
func (p *pipes) nextLine() ([]byte, error) {
	var line []byte
	var cut bool
	for err := bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = p.lines.ReadSlice('\n')
		if line = append(line, part...); len(line) == 0 {
			return nil, err
		}
		if len(line) > maxMessage {
			line, cut = slices.Concat(line[:idRoom], line[len(line)-idRoom:]), true
		}
	}
	if !isMessage(line) {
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
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s%s,"error":{"code":%d,"message":%q}}`, id[1], id[2], jsonrpc.CodeInternalError, errTooLarge), nil
}
