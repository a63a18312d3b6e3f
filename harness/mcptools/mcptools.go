// Package mcptools gives an agent the tools of a Model Context Protocol server.
//
// The program connects with the official SDK, and owns the session. So the calls are made
// by the program, with its rights: an agent's sandbox does not confine the server.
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
// A tool whose schema cannot be checked here, such as one with a lookahead in a pattern, has it
// in its description instead, and the server does the checking. A tool whose arguments are not an
// object cannot be called: List then returns the others, with an error that names it.
// The SDK itself drops a tool with invalid x-mcp-header annotations, and tells only the client's Logger.
func List(ctx context.Context, session *mcp.ClientSession, prefix string) ([]harness.Tool, error) {
	all, err := listAll(ctx, session)
	if err != nil {
		return nil, fmt.Errorf("mcptools: listing the tools: %w", err)
	}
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
		if err != nil {
			unusable = append(unusable, fmt.Errorf("mcptools: the tool %q: %w", listed.Name, err))
			continue
		}
		tools = append(tools, harness.NewRawTool(name, description, parameters, caller(session, listed.Name)))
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

func caller(session *mcp.ClientSession, name string) func(context.Context, json.RawMessage) (string, error) {
	return func(ctx context.Context, arguments json.RawMessage) (string, error) {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: arguments})
		switch {
		case err != nil:
			return "", err
		case result.IsError:
			return "", errors.New(text(result))
		}
		return text(result), nil
	}
}
