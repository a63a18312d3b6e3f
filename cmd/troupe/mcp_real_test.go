package main

import (
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

func TestRealAgentFlagsHereAndOnACluster(t *testing.T) {
	model := dshtest.Start(t)
	model.Handle("!request", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
	here := onModel(t, model)
	becomeNewUser(t)
	node := here("node", "--listen", "127.0.0.1:0")
	node.stderr.await(t, "node joined")
	url := listeningAt.FindString(node.stderr.String())
	defer node.drain()
	onCluster := func(args ...string) *invocation { return invoke(t, append(args, "--nats", url)...) }

	file := mcpFile(t, object{"s": stdioServer("plain")})
	for _, troupe := range []func(...string) *invocation{here, onCluster} {
		request := troupe("run", "!request", "--instructions", "Be brief.", "--tools", "grep,s__expand", "--mcp", file).exits(exitOK).stdout.String()
		must.Contain(t, request, "Be brief.", "Expand sparingly.", `"name":"grep"`, `"name":"s__expand"`)
		must.NotContain(t, request, `"name":"bash"`, `"name":"s__exit"`)

		c := troupe("run", `!tool s__expand {"text":"hi"}`, "--mcp", file).exits(exitOK)
		must.Equal(t, c.stdout.String(), "hi\n")
		must.NotContain(t, c.stderr.String(), "title") // of the server's stderr
	}
}

func TestRealBatchStopsWhenAServerEnds(t *testing.T) {
	troupe, out := onBundled(t), filepath.Join(t.TempDir(), "results.jsonl")
	jobs := tempFile(t, "jobs.txt", "!tool s__exit {}", "!say two", "!say three")
	troupe("batch", jobs, "--out", out, "--parallel", "1", "--mcp", mcpFile(t, object{"s": stdioServer("plain")})).
		exits(exitFailed, `the MCP server "s" has ended`)
	must.NotContain(t, outcomes(t, out), "1=", "2=", "3=")
}
