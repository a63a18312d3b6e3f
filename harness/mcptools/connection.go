package mcptools

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A link is the way to one server.
type link interface {
	mcp.Transport
	// explain adds what is known about why the server cannot be used.
	explain(error) error
	// redact removes any credential from an error, which may be nil.
	redact(error) error
	// close ends the session, which is nil if there never was one, and releases the link.
	close(*mcp.ClientSession)
}

// A connection is one session with a server.
type connection struct {
	ready   chan struct{} // closes once link, session and err are final
	link    link
	session *mcp.ClientSession
	err     error
	tap     tap

	inUse  context.Context // ends when it takes no more calls
	retire context.CancelFunc
	users  sync.WaitGroup
	ending sync.Once
}

func (c *connection) open(config Config) (err error) {
	if config.Command != "" {
		c.link, err = startStdioLink(config)
	} else {
		c.link, err = newHTTPLink(config, &c.tap.version)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.inUse, startLimit)
	defer cancel()
	c.tap.transport = c.link
	client := mcp.NewClient(&mcp.Implementation{Name: "troupe", Version: "1"}, nil)
	if c.session, err = client.Connect(ctx, &c.tap, nil); err != nil && c.inUse.Err() == nil {
		return c.link.explain(err)
	}
	return err
}

// codeRejected is the SDK's code for a request that was not delivered. After any other error of a write, it ends the session.
const codeRejected = -32005

// A tap stands between the SDK and a transport, to read what the SDK's types leave out.
type tap struct {
	mcp.Connection
	transport mcp.Transport

	calling atomic.Bool  // the handshake and the listing are over
	version atomic.Value // of the protocol, a string
	tasks   sync.Map     // the names of the tools that run only as tasks
}

func (t *tap) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	t.Connection, err = t.transport.Connect(ctx)
	return t, err
}

func (t *tap) Write(ctx context.Context, message jsonrpc.Message) error {
	if request, ok := message.(*jsonrpc.Request); ok && request.Method == "tools/call" {
		t.calling.Store(true)
	}
	err := t.Connection.Write(ctx, message)
	if isUndelivered(err) { // the SDK's older HTTP transport does not mark these itself
		return &reworded{err.Error(), fmt.Errorf("%w: %w", err, &jsonrpc.Error{Code: codeRejected})}
	}
	return err
}

func (t *tap) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := t.Connection.Read(ctx)
	response, ok := message.(*jsonrpc.Response)
	if !ok || t.calling.Load() {
		return message, err
	}
	var result struct {
		ProtocolVersion string
		Tools           []struct {
			Name      string
			Execution struct{ TaskSupport string }
		}
	}
	_ = json.Unmarshal(response.Result, &result) // the SDK reports what is malformed
	if result.ProtocolVersion != "" {
		t.version.Store(result.ProtocolVersion)
	}
	for _, tool := range result.Tools {
		if tool.Execution.TaskSupport == "required" {
			t.tasks.Store(tool.Name, true)
		}
	}
	return message, err
}

func (t *tap) needsTask(tool string) bool {
	_, found := t.tasks.Load(tool)
	return found
}

// reworded is an error with another text than its cause's.
type reworded struct {
	text  string
	cause error
}

func (e *reworded) Error() string { return e.text }
func (e *reworded) Unwrap() error { return e.cause }
