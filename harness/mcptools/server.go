package mcptools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
)

const (
	startLimit = 2 * time.Minute // npx and uvx may have to download the server
	callLimit  = 30 * time.Minute

	// maxMisses is how many calls in a row must fail to reach a server before it counts as lost.
	maxMisses = 3
)

var errClosed = errors.New("the connection to the MCP server is closed")

// A Config says how to reach a server. It has either a Command or a URL.
type Config struct {
	// Name is the prefix of the server's tools, as in [List].
	Name string

	// Command is started in Dir. It gets the program's environment without Troupe's own secrets, and then Env.
	// It ends, with its descendants, at Close or when the program dies.
	Command string
	Args    []string
	Env     map[string]string
	Dir     string

	// URL is that of a Streamable HTTP server, or with SSE, of one with the older HTTP+SSE transport.
	URL string
	SSE bool
	// Headers go to URL's host alone.
	Headers map[string]string

	// OnLost, if set, is told that the process has ended, or that three calls in a row have not reached the server.
	// It runs before such a call returns, and must not call Close. The next call tries the server again.
	OnLost func(error)
}

// A Server is the client of one MCP server. Any number of runs may share its tools.
//
// If the process has ended or the session is gone, the next call connects again. A call is
// sent twice only if the server has answered that it does not know the session.
type Server struct {
	config       Config
	tools        []harness.Tool
	omitted      error
	instructions string

	life    context.Context // ends at Close
	end     context.CancelFunc
	running sync.WaitGroup
	misses  atomic.Int32 // calls in a row

	mu      sync.Mutex
	current *connection // nil if the next call has to connect
}

// Connect starts or reaches a server, and reads its list of tools, once. That may take
// 2 minutes, and a call 30. ctx bounds only Connect: the Server lasts until it is closed.
func Connect(ctx context.Context, config Config) (*Server, error) {
	if (config.Command == "") == (config.URL == "") {
		return nil, errors.New("mcptools: a Config needs either a Command or a URL")
	}
	s := &Server{config: config}
	s.life, s.end = context.WithCancel(context.Background())
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("no answer within %v", startLimit))
	defer cancel()
	if err := s.use(ctx, s.list); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) list(ctx context.Context, c *connection) error {
	listed, err := listAll(ctx, c.session)
	if err != nil {
		return c.link.explain(err)
	}
	s.instructions = c.session.InitializeResult().Instructions
	s.tools, s.omitted = convert(listed, s.config.Name, c.tap.needsTask, s.call)
	if len(s.tools) == 0 {
		return s.omitted
	}
	return nil
}

// Tools returns the server's tools, named and described as by [List].
func (s *Server) Tools() []harness.Tool { return slices.Clone(s.tools) }

// Omitted names the tools that cannot be called, and says why. It is nil if Tools has them all.
func (s *Server) Omitted() error { return s.omitted }

// Instructions returns what the server wants a model to know about its tools. Add it to the agent's.
func (s *Server) Instructions() string { return s.instructions }

// Close fails the calls in flight, and returns once the server's processes have ended.
func (s *Server) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Server) call(ctx context.Context, name string, arguments json.RawMessage) (result *mcp.CallToolResult, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callLimit, fmt.Errorf("no answer within %v", callLimit))
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	var sent bool
	send := func(ctx context.Context, c *connection) (err error) {
		sent = true
		result, err = c.session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: arguments})
		switch {
		case err == nil, ctx.Err() != nil:
		case errors.Is(err, errSessionGone):
			s.retire(c)
		case s.config.Command != "" && isClosed(err):
			s.ended(c, err)
		}
		return c.link.redact(err) // the model reads it
	}
	if err = s.use(ctx, send); errors.Is(err, errSessionGone) {
		sent = false
		err = s.use(ctx, send)
	}

	switch {
	case err != nil && s.life.Err() != nil:
		return nil, errClosed
	case err != nil && ctx.Err() != nil: // which says nothing about the server
	case isRefusal(err), sent && !isUndelivered(err):
		s.misses.Store(0)
	case s.misses.Add(1) >= maxMisses:
		s.lost(err)
	}
	return result, err
}

// use calls f with the current connection, which it makes if there is none.
func (s *Server) use(ctx context.Context, f func(context.Context, *connection) error) error {
	c := s.acquire()
	if c == nil {
		return errClosed
	}
	defer c.users.Done()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.ready:
	}
	if c.err != nil {
		return c.err
	}
	err := f(ctx, c)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// acquire returns the current connection with one more user, or nil after Close.
func (s *Server) acquire() *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil
	}
	if s.current == nil {
		c := &connection{ready: make(chan struct{})}
		c.inUse, c.retire = context.WithCancel(s.life)
		s.current = c
		s.running.Go(func() { s.maintain(c) })
	}
	s.current.users.Add(1)
	return s.current
}

// maintain opens c, and closes it once it is retired.
func (s *Server) maintain(c *connection) {
	if c.err = c.open(s.config); c.err != nil {
		s.retire(c)
	} else {
		s.running.Go(func() { s.ended(c, c.session.Wait()) })
	}
	close(c.ready)

	<-c.inUse.Done()
	s.retire(c)
	if s.config.URL != "" {
		c.users.Wait() // a server that has forgotten the session may still answer its earlier calls
	}
	if c.link != nil {
		c.link.close(c.session)
	}
}

// retire keeps later calls from using c.
func (s *Server) retire(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == c {
		s.current = nil
	}
	c.retire()
}

// ended retires a connection whose session has ended. Both the session's watcher and its calls find that out.
func (s *Server) ended(c *connection, err error) {
	c.ending.Do(func() {
		if err == nil {
			err = mcp.ErrConnectionClosed
		}
		if s.config.Command != "" && s.life.Err() == nil {
			s.lost(c.link.explain(err))
		}
		s.retire(c)
	})
}

func (s *Server) lost(err error) {
	if s.config.OnLost != nil {
		s.config.OnLost(err)
	}
}
