package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/mcptools"
)

// mcpServers are the running servers of --mcp. All runs share them.
type mcpServers struct {
	all  []mcpServer
	lost context.Context // ends, with the reason, when a server ends before close
	lose context.CancelCauseFunc
}

type mcpServer struct {
	*mcptools.Server // nil if it did not start
	name             string
}

// startMCPServers starts the servers in parallel. If one fails, it stops the others and returns that one's error.
func startMCPServers(a *app, configs map[string]mcpConfig) (*mcpServers, error) {
	ctx, cancel := context.WithCancel(a.draining)
	defer cancel()
	s := &mcpServers{all: make([]mcpServer, len(configs))}
	s.lost, s.lose = context.WithCancelCause(context.Background())
	var starting sync.WaitGroup
	var first sync.Once
	var failure error
	for i, name := range slices.Sorted(maps.Keys(configs)) {
		starting.Go(func() {
			server, err := s.start(ctx, a, name, configs[name])
			if s.all[i] = (mcpServer{server, name}); err != nil {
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
	return s, nil
}

func (s *mcpServers) start(ctx context.Context, a *app, name string, c mcpConfig) (*mcptools.Server, error) {
	server, err := mcptools.Connect(ctx, mcptools.Config{
		Name: name, Command: c.Command, Args: c.Args, Env: c.Env, Dir: c.Cwd, URL: c.URL, SSE: c.Type == "sse", Headers: c.Headers,
		OnLost: func(err error) { s.lose(fmt.Errorf("the MCP server %q has ended: %w", name, err)) },
	})
	switch {
	case err != nil:
		return nil, err
	case server.Omitted() != nil:
		a.stderr.notef("leaving out some tools of the MCP server %q: %v", name, server.Omitted())
	case len(server.Tools()) == 0:
		a.stderr.notef("the MCP server %q has no tools", name)
	}
	return server, nil
}

// instructions returns what the servers add to the system prompt.
func (s *mcpServers) instructions() string {
	var text strings.Builder
	for _, server := range s.all {
		if server.Instructions() != "" {
			fmt.Fprintf(&text, "\n\nThe MCP server %q says this about its tools:\n%s", server.name, server.Instructions())
		}
	}
	return text.String()
}

// tools returns all the tools of each server, or only the chosen ones if it has any of those.
func (s *mcpServers) tools(chosen []string) ([]harness.Tool, error) {
	var offered, tools []harness.Tool
	for _, server := range s.all {
		offered = append(offered, server.Tools()...)
		some := slices.ContainsFunc(chosen, func(name string) bool { return hasTool(server.Tools(), name) })
		for _, tool := range server.Tools() {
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
	var closing sync.WaitGroup
	for _, server := range s.all {
		if server.Server != nil {
			closing.Go(server.Close)
		}
	}
	closing.Wait()
}
