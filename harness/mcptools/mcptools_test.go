package mcptools_test

import (
	"context"
	"slices"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/harness/mcptools"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestTwoServersOnTheRealRuntime(t *testing.T) {
	model := dshtest.Start(t)
	model.Handle("!request", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
	launch := must.Get(bundled.Launch(must.Context(t), bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL}))
	h := must.Get(harness.New(harness.Config{Launch: launch, Workspace: t.TempDir()}))
	defer func() { must.OK(t, h.Close()) }()

	stdio, web := overStdio(t), overHTTP(t, newServer())
	stdioTools, webTools := must.Get(mcptools.List(must.Context(t), stdio, "")), must.Get(mcptools.List(must.Context(t), web, "web"))
	agent := harness.WithAgent(harness.Agent{Tools: slices.Concat(stdioTools, webTools)})
	must.Contain(t, runtest.Answer(t, h, "!request", agent).FinalResponse, "must pass this JSON Schema", "^(?!admin)")

	for name, c := range map[string]struct {
		session *mcp.ClientSession
		tools   []harness.Tool
	}{"stdio": {stdio, stdioTools}, "HTTP": {web, webTools}} {
		t.Run(name, func(t *testing.T) {
			var onServer []string
			for tool := range c.session.Tools(must.Context(t), nil) {
				onServer = append(onServer, tool.Name)
			}
			must.Equal(t, len(c.tools), 17)
			prompt := func(tool, arguments string) string {
				return "!tool " + c.tools[slices.Index(onServer, tool)].Name() + " " + arguments
			}
			call := func(tool, arguments string) string {
				return runtest.Answer(t, h, prompt(tool, arguments), agent).FinalResponse
			}

			const exact = `{"pair":[9007199254740993]}`
			for _, tool := range []string{"a.b", "a_b", "a/b", "read", "run_code", longName + "1", longName + "2", "draft7", "lookahead"} {
				must.Equal(t, call(tool, exact), tool+" "+exact)
			}
			must.Contain(t, call("draft7", `{"pair":["one"]}`), "invalid arguments")
			must.Equal(t, call("empty", "{}"), "(no output)")
			must.Equal(t, call("structured", "{}"), `{"id":9007199254740993}`)
			must.Equal(t, call("both", "{}"), `{ "id": 9007199254740993 }`)
			must.Contain(t, call("media", "{}"), "[an image, image/png]\n[resource note:1]\na note")

			for tool, failure := range map[string]string{"refuse": "out of stock", "broken": "no database", "empty": ""} {
				chat := h.Session("")
				must.Contain(t, runtest.Answer(t, chat, prompt(tool, "{}"), agent).FinalResponse, failure)
				history := must.Get(chat.History(must.Context(t)))
				must.Equal(t, slices.ContainsFunc(history, func(m harness.Message) bool { return m.IsError }), failure != "")
			}

			ctx, cancel := context.WithCancel(must.Context(t))
			defer cancel()
			hanging := runtest.Begin(ctx, h, prompt("hang", "{}"), agent)
			must.Equal(t, call("next", "{}"), "started")
			cancel()
			must.Is(t, must.Receive(t, hanging).Err, context.Canceled)
			must.Equal(t, call("next", "{}"), "cancelled")

			_ = c.session.Close()
			must.Contain(t, call("empty", "{}"), "closed")
		})
	}
}

// listing returns a session whose server answers every request for its tools with page.
func listing(t *testing.T, page mcp.ListToolsResult) *mcp.ClientSession {
	server := newServer()
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if method == "tools/list" {
				return new(page), nil
			}
			return next(ctx, method, request)
		}
	})
	return overHTTP(t, server)
}

func TestAnUnusableToolIsReported(t *testing.T) {
	tools, err := mcptools.List(must.Context(t), listing(t, mcp.ListToolsResult{Tools: []*mcp.Tool{
		{Name: "text", InputSchema: map[string]any{"type": "string"}},
		{Name: "number", InputSchema: 7},
		{Name: "bare"},
	}}), "p")
	must.Equal(t, len(tools), 1)
	must.Equal(t, tools[0].Name(), "p__bare")
	must.Contain(t, err.Error(), `"text"`, `"number"`, "does not describe an object")
}

func TestAServerWithoutToolsHasNone(t *testing.T) {
	server := newServer()
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if method == "tools/list" {
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "no such method"}
			}
			return next(ctx, method, request)
		}
	})
	must.Equal(t, len(must.Get(mcptools.List(must.Context(t), overHTTP(t, server), ""))), 0)
}

func TestPagesThatRepeatAreAnError(t *testing.T) {
	_, err := mcptools.List(must.Context(t), listing(t, mcp.ListToolsResult{Tools: []*mcp.Tool{}, NextCursor: "again"}), "")
	must.Contain(t, err.Error(), "never ends")
}

func TestTwoToolsWithOneNameAreAnError(t *testing.T) {
	_, err := mcptools.List(must.Context(t), listing(t, mcp.ListToolsResult{Tools: []*mcp.Tool{{Name: "a"}, {Name: "a"}}}), "")
	must.Contain(t, err.Error(), `two tools named "a"`)
}
