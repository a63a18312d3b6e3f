// Package mcptools gives an agent the tools of a Model Context Protocol server.
//
// [Connect] starts or reaches a server, and keeps it connected. [List] takes a session of the official SDK, which
// the program owns. The calls are made by the program, with its rights: an agent's sandbox does not confine the server.
package mcptools

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/schema"
	"github.com/troupe/troupe/wire"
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

func caller(call callFunc, name string) func(context.Context, json.RawMessage) ([]harness.Block, error) {
	return func(ctx context.Context, arguments json.RawMessage) ([]harness.Block, error) {
		result, err := call(ctx, name, arguments)
		switch {
		case err != nil:
			return nil, err
		case result.IsError:
			return nil, errors.New(text(result))
		}
		return blocks(result), nil
	}
}

const (
	draft7    = "http://json-schema.org/draft-07/schema#"
	anyObject = `{"type":"object","properties":{},"additionalProperties":true}`
)

// notAtTheTop has the keywords for which OpenAI refuses the whole request, if they stand at the top of a tool's schema.
var notAtTheTop = []string{"anyOf", "oneOf", "allOf", "enum", "not"}

// describe returns what the model is told about a tool.
func describe(tool *mcp.Tool) (description string, parameters json.RawMessage, err error) {
	given, isObject := tool.InputSchema.(map[string]any)
	fields := map[string]any{"type": "object"} // some servers leave it out
	maps.Copy(fields, given)
	if !isObject && tool.InputSchema != nil || fields["type"] != "object" {
		return "", nil, errors.New("its input schema does not describe an object")
	}
	// Servers name drafts loosely, so each is read as the nearer of draft-07 and 2020-12, the default.
	if draft, _ := fields["$schema"].(string); strings.Contains(draft, "/draft-0") {
		fields["$schema"] = draft7
	} else {
		delete(fields, "$schema")
	}
	parameters, description = json.RawMessage(encode(fields)), cmp.Or(tool.Description, tool.Title)
	refused := slices.ContainsFunc(notAtTheTop, func(keyword string) bool { return fields[keyword] != nil })
	if _, err := schema.Parse(parameters); err != nil || refused {
		description = fmt.Sprintf("%s\n\nIts arguments must pass this JSON Schema: %s", description, parameters)
		parameters = json.RawMessage(anyObject)
	}
	return description, parameters, nil
}

// encode returns the JSON of a value that was decoded from JSON, which cannot fail.
func encode(value any) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(b.String())
}

const maxName = 64

var (
	notInName = regexp.MustCompile(`[^\w-]`)
	reserved  = []string{"", wire.QuestionTool, wire.AnswerTool, "run_code"}
)

// modelName returns what the model calls a tool. It does not depend on the server's
// other tools, so a name in a stored conversation or an approval rule keeps its meaning.
func modelName(prefix, name string) string {
	if prefix != "" {
		name = prefix + "__" + name
	}
	valid := notInName.ReplaceAllString(name, "_")
	if valid == name && len(name) <= maxName && !slices.Contains(reserved, name) {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("_%x", hash[:4])
	return valid[:min(len(valid), maxName-len(suffix))] + suffix
}
