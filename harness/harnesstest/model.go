package harnesstest

import (
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/troupe/troupe/harness"
)

// A Model is a model's server on loopback, with replies scripted in Go. It speaks chat
// completions and, for dsh, the Messages API: one script serves both.
// [Model.Launch] runs the bundled runtime on it. For any other,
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

// Launch returns the Launch of the bundled runtime, with m as its model. Only the model is scripted: bash runs real commands.
// Conversations are stored in stateDir, which may be empty if the Config has a Store.
func (m *Model) Launch(stateDir string) harness.Launch {
	return harness.Launch{Hosted: true, StateDir: stateDir, BaseURL: m.URL, APIKey: "harnesstest-key"}
}

// ServeHTTP lets a server of your own, such as one with TLS, serve m too.
func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.server.Config.Handler.ServeHTTP(w, r)
}

// Close ends the context of each call in flight, and waits for the scripts to return.
func (m *Model) Close() {
	// The listener goes first, or a client that retries could start another call.
	_ = m.server.Listener.Close()
	m.server.CloseClientConnections()
	m.server.Close()
}
