package harnesstest

import (
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/troupe/troupe/harness"
)

// A Model is a model's server on loopback, with replies scripted in Go. It speaks chat
// completions and, for dsh, the Messages API: one script serves both.
// [Model.Launch] runs agents on it with only Go. To use a real runtime instead,
// give URL as the BaseURL, with any APIKey.
//
// Like a real server, it answers 400 to a request that is not valid Unicode, has
// tool arguments that are not JSON, or has a tool call without its result.
type Model struct {
	URL string

	server *httptest.Server
}

// NewModel starts a Model. It calls script for each valid request, concurrently,
// and the response ends when script returns. If script did not reply, the call fails with 400.
//
// Unlike a [Runtime]'s, the script runs in the test's own process.
func NewModel(script func(*ModelCall)) *Model {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/v1/files") { // dsh then sends its images inline
			http.NotFound(w, r)
			return
		}
		call := &ModelCall{Request: r, InputTokens: 10, OutputTokens: 5, w: w}
		if err := call.read(); err != nil {
			call.Fail(http.StatusBadRequest, err.Error())
			return
		}
		script(call)
		if !call.replied {
			call.Fail(http.StatusBadRequest, "harnesstest: the model's script did not reply")
		}
	}))
	return &Model{URL: server.URL, server: server}
}

// Launch returns how to start a fake of the bundled runtime that calls m. It needs [Main].
// Conversations are stored in stateDir, which may be empty if the Config has a Store.
//
// The fake has an agent loop of its own, in Go. All else is as in production: the model
// calls with their retries and limits, the store, and the tools, so bash runs real commands.
// Unlike the bundled runtime, it never summarizes a history, runs a reply's tool calls one at
// a time, and words its system prompt more briefly. Outside Linux its bash needs NoSandbox.
func (m *Model) Launch(stateDir string) harness.Launch {
	launch := launchSelf(hostedFlag)
	launch.Hosted, launch.StateDir = true, stateDir
	launch.BaseURL, launch.APIKey = m.URL, "harnesstest-key"
	return launch
}

// Close ends the context of each call in flight, and waits for the scripts to return.
func (m *Model) Close() {
	// The listener goes first, or a client that retries could start another call.
	_ = m.server.Listener.Close()
	m.server.CloseClientConnections()
	m.server.Close()
}
