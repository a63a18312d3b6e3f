package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/mcptools"
)

const (
	mcpStartLimit = 2 * time.Minute // npx and uvx may have to download the server
	mcpCallLimit  = 30 * time.Minute

	// maxUndelivered is how many calls in a row must miss an HTTP server before it counts as ended.
	maxUndelivered = 3
	// codeRejected is the SDK's own error code for a request that it could not deliver.
	codeRejected = -32005
)

// mcpServers are the running servers of --mcp. All runs share them.
type mcpServers struct {
	all      []*mcpServer
	lost     context.Context // ends, with the reason, when a server ends before close
	lose     context.CancelCauseFunc
	closing  atomic.Bool
	watchers sync.WaitGroup
}

type mcpServer struct {
	name    string
	link    mcpLink
	session *mcp.ClientSession
	tools   []harness.Tool

	ended       func(error)
	undelivered atomic.Int32 // calls in a row
}

// startMCPServers starts the servers in parallel. If one fails, it stops the others and returns that one's error.
func startMCPServers(a *app, configs map[string]mcpConfig) (*mcpServers, error) {
	ctx, cancel := context.WithCancel(a.draining)
	defer cancel()
	s := new(mcpServers)
	s.lost, s.lose = context.WithCancelCause(context.Background())
	var starting sync.WaitGroup
	var first sync.Once
	var failure error
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		server := s.newServer(name)
		starting.Go(func() {
			if err := server.start(ctx, a, configs[name]); err != nil {
				first.Do(func() { failure = fmt.Errorf("the MCP server %q did not start: %w", name, err) })
				cancel()
			}
		})
	}
	starting.Wait()

	if failure != nil {
		s.close()
		return nil, failure
	}
	for _, server := range s.all {
		s.watchers.Go(func() {
			err := server.session.Wait()
			server.ended(cmp.Or(err, mcp.ErrConnectionClosed))
		})
	}
	return s, nil
}

// newServer adds a server that has yet to start.
func (s *mcpServers) newServer(name string) *mcpServer {
	server := &mcpServer{name: name}
	server.ended = func(err error) {
		if !s.closing.Load() {
			s.lose(fmt.Errorf("the MCP server %q has ended: %w", name, server.link.explain(err)))
		}
	}
	s.all = append(s.all, server)
	return server
}

func (s *mcpServer) start(ctx context.Context, a *app, config mcpConfig) (err error) {
	if s.link, err = newMCPLink(config); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, mcpStartLimit)
	defer cancel()
	client := mcp.NewClient(&mcp.Implementation{Name: "troupe", Version: "1"}, nil)
	client.AddSendingMiddleware(s.watchCalls)
	if s.session, err = client.Connect(ctx, s.link, nil); err == nil {
		s.tools, err = mcptools.List(ctx, s.session, s.name)
	}
	switch {
	case err == nil && len(s.tools) == 0:
		a.stderr.notef("the MCP server %q has no tools", s.name)
	case err != nil && len(s.tools) > 0:
		a.stderr.notef("leaving out some tools of the MCP server %q: %v", s.name, err)
	case errors.Is(err, context.DeadlineExceeded):
		return s.link.explain(fmt.Errorf("no answer within %v", mcpStartLimit))
	case err != nil:
		return s.link.explain(err)
	}
	return nil
}

// watchCalls keeps a server that never answers from holding a run for ever. It also
// reports a server's end before the model gets the error, so that the run cannot go on to succeed.
func (s *mcpServer) watchCalls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if method != "tools/call" {
			return next(ctx, method, request)
		}
		ctx, cancel := context.WithTimeout(ctx, mcpCallLimit)
		defer cancel()
		result, err := next(ctx, method, request)
		_, isProcess := s.link.(*stdioLink)
		switch refusal, ok := errors.AsType[*jsonrpc.Error](err); {
		case err == nil, ok && refusal.Code != codeRejected:
			s.undelivered.Store(0)
		case ctx.Err() == nil && (isProcess && isClosed(err) || s.undelivered.Add(1) >= maxUndelivered):
			s.ended(err)
		}
		if err != nil {
			err = s.link.redact(err) // the model reads it
		}
		return result, err
	}
}

// isClosed tells a connection's end from a reply that cannot be decoded.
func isClosed(err error) bool {
	return errors.Is(err, mcp.ErrConnectionClosed) || errors.Is(err, io.EOF) || errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.EPIPE)
}

// tools returns all the tools of each server, or only the chosen ones if it has any of those.
func (s *mcpServers) tools(chosen []string) ([]harness.Tool, error) {
	var offered, tools []harness.Tool
	for _, server := range s.all {
		offered = append(offered, server.tools...)
		some := slices.ContainsFunc(chosen, func(name string) bool { return hasTool(server.tools, name) })
		for _, tool := range server.tools {
			if hasTool(tools, tool.Name()) {
				return nil, fmt.Errorf("two MCP servers have a tool named %s: rename the server %q", tool.Name(), server.name)
			}
			if !some || slices.Contains(chosen, tool.Name()) {
				tools = append(tools, tool)
			}
		}
	}
	for _, name := range chosen {
		if !hasTool(tools, name) {
			return nil, fmt.Errorf("--tools: no tool is named %q: the MCP servers have %s", name, toolNames(offered))
		}
	}
	return tools, nil
}

// close returns once every server's processes have ended.
func (s *mcpServers) close() {
	s.closing.Store(true)
	for _, server := range s.all {
		if server.link != nil {
			s.watchers.Go(func() { server.link.close(server.session) })
		}
	}
	s.watchers.Wait()
}
