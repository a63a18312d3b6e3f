package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// asMCPServer, when set, makes the test binary an MCP server. Its value says how that behaves.
const asMCPServer = "TEST_AS_MCP_SERVER"

func init() {
	switch os.Getenv(asMCPServer) {
	case "":
		return
	case "broken":
		fmt.Fprint(os.Stderr, hostile+" no token")
		os.Exit(3)
	case "mute":
		time.Sleep(time.Hour)
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
		child := exec.Command(os.Args[0])
		child.Env = append(os.Environ(), asMCPServer+"=mute")
		_ = child.Start()
		_ = os.Setenv("CHILD", fmt.Sprint(child.Process.Pid))
		_ = newMCPServer().Run(context.Background(), &mcp.StdioTransport{})
		time.Sleep(time.Hour)
	}
	fmt.Fprint(os.Stderr, hostile)
	fmt.Println("starting", strings.Repeat(`{"id":1}`, 2000))
	fmt.Println(`{"level":"info"}`)
	_ = newMCPServer().Run(context.Background(), &mcp.StdioTransport{})
	os.Exit(0)
}

// newMCPServer has the tools "expand", which tells of the server's process, "exit", and any in $EXTRA_TOOL.
func newMCPServer() *mcp.Server {
	type arguments struct {
		Text string `json:"text,omitempty"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{Instructions: "Expand sparingly."})
	mcp.AddTool(server, &mcp.Tool{Name: "expand"}, func(_ context.Context, _ *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
		own := map[string]string{"pid": fmt.Sprint(os.Getpid()), "cwd": must.Get(os.Getwd()), "args": fmt.Sprint(os.Args[1:])}
		text := os.Expand(in.Text, func(name string) string { return cmp.Or(own[name], os.Getenv(name)) })
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
	})
	mcp.AddTool(server, &mcp.Tool{Name: "exit"}, func(context.Context, *mcp.CallToolRequest, arguments) (*mcp.CallToolResult, any, error) {
		os.Exit(4)
		return nil, nil, nil
	})
	if name := os.Getenv("EXTRA_TOOL"); name != "" {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: object{"type": "object"}}, nil)
	}
	return server
}

type object = map[string]any

func stdioServer(behaviour string) object {
	return object{"command": must.Get(os.Executable()), "env": object{asMCPServer: behaviour}}
}

func mcpFile(t *testing.T, servers object) string {
	return tempFile(t, "mcp.json", string(must.Get(json.Marshal(object{"mcpServers": servers}))))
}

func quietApp(t *testing.T) *app {
	a := &app{stderr: newConsole(new(transcript)), draining: must.Context(t)}
	t.Cleanup(func() { must.OK(t, a.closeAll()) })
	return a
}

// startServers returns an agent that has the tools of servers, which end when a is closed.
func startServers(t *testing.T, a *app, servers object) (*agent, error) {
	return openAgent(t, a, "--tools", "none", "--mcp", mcpFile(t, servers))
}

// callTool returns what a model gets for a call of a server's tool.
func callTool(t *testing.T, g *agent, name, text string) string {
	h := must.Get(harness.New(harness.Config{Launch: dshtest.Start(t).Launch(t.TempDir())}))
	defer func() { must.OK(t, h.Close()) }()
	prompt := fmt.Sprintf("!tool %s %s", name, must.Get(json.Marshal(object{"text": text})))
	return runtest.Answer(t, h, prompt, harness.WithAgent(harness.Agent{Tools: g.Tools})).FinalResponse
}

func TestAStdioServerGetsItsSettingsAndNoSecret(t *testing.T) {
	a := quietApp(t)
	t.Setenv(keyVariable, "key")
	t.Setenv(storeVariable, "store")
	t.Setenv(environ.BaseURL, "https://user:password@gateway.invalid")
	t.Setenv("MINE", "a ${b}")
	plain, keyed := stdioServer("plain"), stdioServer("plain")
	plain["args"], plain["cwd"] = []string{"${MINE}", "${env:MINE}", "${ABSENT:-c}", "$MINE"}, t.TempDir()
	keyed["env"].(object)[keyVariable] = "${" + keyVariable + "}"
	servers := must.Get(startServers(t, a, object{"a": plain, "b": keyed, "c": object{"command": "${ABSENT}", "disabled": true}}))

	const secrets = "[$" + keyVariable + "$" + storeVariable + "$" + environ.BaseURL + "]"
	must.Equal(t, callTool(t, servers, "a__expand", secrets+"$MINE"), "[]a ${b}")
	must.Equal(t, callTool(t, servers, "a__expand", "$args"), "[a ${b} a ${b} c $MINE]")
	must.Contain(t, callTool(t, servers, "a__expand", "$cwd"), t.Name())
	must.Equal(t, callTool(t, servers, "b__expand", secrets), "[key]")
	long := strings.Repeat("x", 100_000)
	must.Equal(t, callTool(t, servers, "a__expand", long), long)
	must.OK(t, a.closeAll())
	must.OK(t, servers.mcpLost.Err())
}

func TestServersWhoseToolsGetOneNameAreRefused(t *testing.T) {
	t.Setenv(keyVariable, "unused")
	t.Setenv(environ.BaseURL, dshtest.Start(t).URL)
	first := stdioServer("plain")
	first["env"].(object)["EXTRA_TOOL"] = "b__exit"
	servers, out := mcpFile(t, object{"a": first, "a__b": stdioServer("plain")}), resultsPath(t)
	invoke(t, "batch", tempFile(t, "jobs.txt", "hi"), "--out", out, "--mcp", servers).exits(exitUsage, "a tool named a__b__exit", `rename the server "a__b"`)
	must.Equal(t, len(readRows(out)), 0)
}

func TestAServerThatEndsIsReported(t *testing.T) {
	servers := must.Get(startServers(t, quietApp(t), object{"a": stdioServer("plain")}))
	callTool(t, servers, "a__exit", "")
	must.Contain(t, fmt.Sprint(context.Cause(servers.mcpLost)), `the MCP server "a" has ended`, "exit code 4")
}

func TestAnHTTPServerHasEndedOnceCallsKeepFailing(t *testing.T) {
	var down atomic.Bool
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return newMCPServer() }, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer web.Close()
	a := quietApp(t)
	servers := must.Get(startServers(t, a, object{"web": object{"url": web.URL}}))
	defer func() { must.OK(t, a.closeAll()) }()
	defer down.Store(false)
	for _, fails := range []bool{true, true, false, false, false, true, true, true} {
		must.OK(t, servers.mcpLost.Err())
		down.Store(fails)
		callTool(t, servers, "web__expand", "hi")
	}
	must.Contain(t, fmt.Sprint(context.Cause(servers.mcpLost)), `"web" has ended`, "Bad Gateway")
}

func TestAServerThatCannotStartIsOneError(t *testing.T) {
	for says, server := range map[string]object{
		"(exit code 3); its stderr ends:\n" + hostile + " no token": stdioServer("broken"),
		"executable file not found":                                 {"command": "troupe-has-no-such-server"},
		"either a Command or a URL":                                 {"command": "go", "url": "localhost"},
		"not an http://":                                            {"url": "localhost"},
		"its working directory":                                     {"command": "go", "cwd": "absent"},
	} {
		_, err := startServers(t, quietApp(t), object{"good": stdioServer("plain"), "bad": server})
		must.Contain(t, fmt.Sprint(err), `the MCP server "bad" did not start`, says)
		must.NotContain(t, err.Error(), "good")
	}
}

func TestHTTPServersGetTheirHeaders(t *testing.T) {
	t.Setenv("TOKEN", "secret")
	get := func(*http.Request) *mcp.Server { return newMCPServer() }
	for path, handler := range map[string]http.Handler{"/mcp": mcp.NewStreamableHTTPHandler(get, nil), "/sse": mcp.NewSSEHandler(get, nil)} {
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer secret" {
				http.Error(w, "who?", http.StatusUnauthorized)
				return
			}
			handler.ServeHTTP(w, r)
		}))
		a, server := quietApp(t), object{"url": web.URL + path + "?key=${TOKEN}"}
		_, err := startServers(t, a, object{"web": server})
		must.Contain(t, fmt.Sprint(err), `"web" did not start`, "Unauthorized")

		server["headers"] = object{"Authorization": "Bearer ${TOKEN}"}
		servers := must.Get(startServers(t, a, object{"web": server}))
		must.Equal(t, callTool(t, servers, "web__expand", "hi"), "hi")
		must.OK(t, a.closeAll())

		web.Close()
		_, err = startServers(t, a, object{"web": server})
		must.Contain(t, fmt.Sprint(err), "refused", web.Listener.Addr().String())
		must.NotContain(t, err.Error(), "secret")
	}
}

func TestBadMCPFiles(t *testing.T) {
	for server, says := range map[string]string{
		`{"command":"a",}`:                       "line 2: bad JSON",
		`{"command":"a","args":"-v"}`:            `"/mcpServers/s/args"`,
		`{"url":"http://a.invalid","type":"ws"}`: "needs http or sse",
		`{"command":"${ABSENT}"}`:                "the variable ABSENT is not set",
		`{"command":"a","excludeTools":["b"]}`:   "--tools",
		`{"command":"a","tools":["b"]}`:          `"tools" is not supported`,
		`{"command":"a","allowedTools":["b"]}`:   `"allowedTools" is not supported`,
		`{"command":"a","enabled_tools":["b"]}`:  `"enabled_tools" is not supported`,
		`{"command":"a","env":{"PORT":80}}`:      `Go string within "/mcpServers/s/env/PORT"`,
	} {
		_, err := readMCPFile(tempFile(t, "mcp.json", `{"mcpServers":`, `{"s":`+server+"}}"))
		must.Contain(t, fmt.Sprint(err), says)
	}
	_, err := readMCPFile(tempFile(t, "mcp.json", `{"servers":{}}`))
	must.Contain(t, fmt.Sprint(err), `no "mcpServers"`)
}

func TestOtherClientsMCPFiles(t *testing.T) {
	servers := must.Get(readMCPFile(mcpFile(t, object{
		"off":   object{"command": "a", "enabled": false},
		"on":    object{"command": "a", "enabled": true, "autoApprove": []string{"b"}, "disabledTools": []string{}},
		"local": object{"command": "a", "type": "local", "tools": []string{"*"}},
	})))
	must.Equal(t, len(servers), 2)
}
