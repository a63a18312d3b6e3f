package mcptools_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// beScripted, when set, makes the test binary the scripted server. Unlike the SDK's, it can misbehave.
const beScripted = "TEST_SCRIPTED_MCP_SERVER"

const (
	protocolVersion = "2025-11-25"
	scriptedTools   = `{"tools":[
		{"name":"do","inputSchema":{"type":"object"},"execution":{"taskSupport":"optional"}},
		{"name":"research","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}},
		{"name":"either","inputSchema":{"type":"object","anyOf":[{"required":["a"]},{"required":["b"]}]}}]}`
)

// An order is the arguments of a call, which say how the server answers it.
type order struct {
	Result  json.RawMessage `json:"result,omitempty"` // by default the text "done"
	Size    int             `json:"size,omitempty"`   // of a text to answer with
	IDFirst bool            `json:"idFirst,omitempty"`
	Status  int             `json:"status,omitempty"`
	Hold    bool            `json:"hold,omitempty"`
	Exit    bool            `json:"exit,omitempty"`
}

type rpc struct {
	ID     json.RawMessage
	Method string
	Params struct{ Arguments order }
}

// reply returns the line that answers r, which is empty for a notification.
func (r *rpc) reply() string {
	order := r.Params.Arguments
	result := `{"content":[{"type":"text","text":"done` + strings.Repeat(".", order.Size) + `"}]}`
	switch {
	case r.ID == nil:
		return ""
	case r.Method == "initialize":
		result = `{"protocolVersion":"` + protocolVersion + `","capabilities":{"tools":{}},"serverInfo":{"name":"s"},"instructions":"Ask first."}`
	case r.Method == "tools/list":
		result = strings.Join(strings.Fields(scriptedTools), "")
	case r.Method != "tools/call":
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no such method"}}`+"\n", r.ID)
	case order.Result != nil:
		result = string(order.Result)
	}
	if order.IDFirst {
		return fmt.Sprintf(`{"jsonrpc": "2.0", "id": %s, "result": %s}`+"\n", r.ID, result)
	}
	return fmt.Sprintf(`{"result":%s,"jsonrpc":"2.0","id":%s}`+"\n", result, r.ID)
}

func serveScriptedStdio() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var r rpc
		_ = json.Unmarshal(lines.Bytes(), &r)
		if r.Params.Arguments.Exit {
			os.Exit(4)
		}
		fmt.Print(r.reply())
	}
}

// A webServer is the scripted server over Streamable HTTP.
type webServer struct {
	*httptest.Server
	unknown       http.HandlerFunc // answers a request of a session that it has forgotten
	held, release chan struct{}

	mu              sync.Mutex
	session         string // the only one that it knows
	sessions, calls int
}

func startWebServer(t *testing.T) *webServer {
	s := &webServer{unknown: http.NotFound, held: make(chan struct{}, 1), release: make(chan struct{})}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *webServer) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session = ""
}

func (s *webServer) counts() (sessions, calls int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions, s.calls
}

// admit reports whether the request starts a session, or is of the known one.
func (s *webServer) admit(w http.ResponseWriter, request *http.Request, method string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case method == "initialize":
		s.sessions++
		s.session = strconv.Itoa(s.sessions)
		w.Header().Set("Mcp-Session-Id", s.session)
	case s.session == "" || request.Header.Get("Mcp-Session-Id") != s.session:
		return false
	case method == "tools/call":
		s.calls++
	}
	return true
}

func (s *webServer) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var r rpc
	body, _ := io.ReadAll(request.Body)
	_ = json.Unmarshal(body, &r)
	switch {
	case !s.admit(w, request, r.Method):
		s.unknown(w, request)
		return
	case r.Method != "initialize" && request.Header.Get("Mcp-Protocol-Version") != protocolVersion:
		w.WriteHeader(http.StatusBadRequest)
		return
	case r.Params.Arguments.Status != 0:
		w.WriteHeader(r.Params.Arguments.Status)
		return
	case r.Params.Arguments.Hold:
		s.held <- struct{}{}
		select {
		case <-s.release:
		case <-request.Context().Done():
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, r.reply())
}
