package harnesstest

import (
	"net/http"
	"net/http/httptest"
)

// A Model is a chat-completions server on loopback, with replies scripted in Go.
// It lets a test use the real runtime, with its real tools, and no key: give URL
// to package bundled as the BaseURL, with any APIKey.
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
// Unlike a [Runtime]'s, the script runs in the test's own process, and needs no [Main].
func NewModel(script func(*ModelCall)) *Model {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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

// Close ends the context of each call in flight, and waits for the scripts to return.
func (m *Model) Close() {
	// The listener goes first, or a client that retries could start another call.
	_ = m.server.Listener.Close()
	m.server.CloseClientConnections()
	m.server.Close()
}
