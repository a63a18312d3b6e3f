package mcptools_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
)

const beServer = "TEST_MCP_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(beServer) != "" {
		_ = newServer().Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	if os.Getenv(beScripted) != "" {
		serveScriptedStdio()
		return
	}
	goleak.VerifyTestMain(m)
}

var longName = strings.Repeat("n", 70)

func say(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// newServer returns a server whose list of tools has several pages.
func newServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{PageSize: 3})
	add := func(name, schema string, handler mcp.ToolHandler) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(schema)}, handler)
	}
	const object = `{"type":"object"}`
	echo := func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return say(r.Params.Name + " " + string(r.Params.Arguments)), nil
	}
	for _, name := range []string{"a.b", "a_b", "a/b", "read", "run_code", longName + "1", longName + "2"} {
		add(name, object, echo)
	}
	add("draft7", `{"$schema":"http://json-schema.org/draft-07/schema","type":"object",
		"properties":{"pair":{"items":[{"$ref":"#/definitions/id"}]}},"definitions":{"id":{"type":"integer"}}}`, echo)
	add("lookahead", `{"type":"object","properties":{"name":{"pattern":"^(?!admin)"}}}`, echo)

	structured := json.RawMessage(`{"id":9007199254740993}`)
	for name, result := range map[string]*mcp.CallToolResult{
		"empty":      {},
		"structured": {StructuredContent: structured},
		"both":       {StructuredContent: structured, Content: say(`{ "id": 9007199254740993 }`).Content},
		"refuse":     {IsError: true, Content: say("out of stock").Content},
		"media": {Content: []mcp.Content{
			&mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")},
			&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "note:1", Text: "a note"}},
		}},
	} {
		add(name, object, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return new(*result), nil })
	}
	add("broken", object, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, errors.New("no database")
	})

	// "hang" waits to be cancelled, and "next" tells how far it is.
	events := make(chan string, 2)
	add("hang", object, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		events <- "started"
		<-ctx.Done()
		events <- "cancelled"
		return nil, ctx.Err()
	})
	add("next", object, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		select {
		case event := <-events:
			return say(event), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return server
}

func connect(t *testing.T, transport mcp.Transport) *mcp.ClientSession {
	session := must.Get(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(must.Context(t), transport, nil))
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func overStdio(t *testing.T) *mcp.ClientSession {
	command := exec.Command(must.Get(os.Executable()))
	command.Env = append(os.Environ(), beServer+"=1")
	return connect(t, &mcp.CommandTransport{Command: command})
}

func overHTTP(t *testing.T, server *mcp.Server) *mcp.ClientSession {
	listening := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(listening.Close)
	return connect(t, &mcp.StreamableClientTransport{Endpoint: listening.URL, HTTPClient: listening.Client()})
}
