// Package mcptools gives an agent the tools of a Model Context Protocol server.
//
// [Connect] starts or reaches a server, and keeps it connected. [List] takes a session of the official SDK, which
// the program owns. The calls are made by the program, with its rights: an agent's sandbox does not confine the server.
package mcptools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
)

// List returns the tools that session's server has now. They work until the session is closed.
//
// With a prefix, each is named prefix__name, so that an agent can use several servers. A name
// that models don't accept is made valid, and ends in a hash of the original.
//
// A schema that cannot be checked here (a lookahead in a pattern), or that providers refuse (anyOf at
// the top), goes in the tool's description instead, and the server does the checking. A tool whose arguments are not an
// object cannot be called: List then returns the others, with an error that names it.
// The SDK itself drops a tool with invalid x-mcp-header annotations, and tells only the client's Logger.
func List(ctx context.Context, session *mcp.ClientSession, prefix string) ([]harness.Tool, error) {
	all, err := listAll(ctx, session)
	if err != nil {
		return nil, fmt.Errorf("mcptools: listing the tools: %w", err)
	}
	needsTask := func(string) bool { return false } // the SDK does not tell
	return convert(all, prefix, needsTask, func(ctx context.Context, name string, arguments json.RawMessage) (*mcp.CallToolResult, error) {
		return session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: arguments})
	})
}

// A callFunc calls a tool by the server's name for it.
type callFunc func(ctx context.Context, name string, arguments json.RawMessage) (*mcp.CallToolResult, error)

// convert returns the tools that can be called, and an error that names the others.
func convert(all []*mcp.Tool, prefix string, needsTask func(name string) bool, call callFunc) ([]harness.Tool, error) {
	var tools []harness.Tool
	var unusable []error
	taken := map[string]bool{}
	for _, listed := range all {
		name := modelName(prefix, listed.Name)
		if taken[name] {
			return nil, fmt.Errorf("mcptools: the server has two tools named %q", name)
		}
		taken[name] = true
		description, parameters, err := describe(listed)
		if needsTask(listed.Name) {
			err = errors.New("it runs only as a task, which is not supported")
		}
		if err != nil {
			unusable = append(unusable, fmt.Errorf("mcptools: the tool %q: %w", listed.Name, err))
			continue
		}
		tools = append(tools, harness.NewRawTool(name, description, parameters, caller(call, listed.Name)))
	}
	return tools, errors.Join(unusable...)
}

// listAll is the SDK's iterator, except that it ends if the server repeats a cursor.
func listAll(ctx context.Context, session *mcp.ClientSession) (all []*mcp.Tool, err error) {
	seen := map[string]bool{}
	for cursor := ""; !seen[cursor]; {
		seen[cursor] = true
		page, err := session.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
		if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeMethodNotFound && cursor == "" {
			return nil, nil // a server of only prompts or resources
		}
		if err != nil {
			return nil, err
		}
		if all, cursor = append(all, page.Tools...), page.NextCursor; cursor == "" {
			return all, nil
		}
	}
	return nil, errors.New("the list never ends")
}

func caller(call callFunc, name string) func(context.Context, json.RawMessage) (any, error) {
	return func(ctx context.Context, arguments json.RawMessage) (any, error) {
		result, err := call(ctx, name, arguments)
		switch {
		case err != nil:
			return nil, err
		case result.IsError:
			return nil, errors.New(text(result))
		}
		return output(result), nil
	}
}
