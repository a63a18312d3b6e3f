package cluster_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

const stageVariable, logsVariable = "TEST_STAGE", "TEST_LOGS"

var (
	// stock can neither resume nor cancel.
	stock = harnesstest.Register("stock", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) { obey(t, t.History) }})
	// durable keeps logs in a folder, and resumes from them.
	durable = harnesstest.Register("durable", harnesstest.Runtime{Turn: obeyAndLog, Intercept: resumeFromLog, NoDeltas: true})
)

// obey reports to the stage, and then does what "VERB ARGUMENT ..." says. Any other prompt is said back.
func obey(t *harnesstest.Turn, history []string) {
	query := url.Values{"session": {t.SessionID}, "prompt": {fmt.Sprintf("%.100s", t.Prompt)}, "node": {strconv.Itoa(os.Getppid())}}
	reply, err := http.Get(os.Getenv(stageVariable) + "?" + query.Encode())
	if err != nil {
		os.Exit(1)
	}
	_ = reply.Body.Close()

	switch verb, argument, _ := strings.Cut(t.Prompt, " "); verb {
	case "recall":
		t.Say(strings.Join(history, "|"))
	case "words":
		t.Say(strings.SplitAfter(argument, " ")...)
	case "long":
		t.Say(long(must.Get(strconv.Atoi(argument))))
	case "digest":
		t.Say(digest(t.Prompt))
	case "delegate":
		t.Say(t.Subagent(func(t *harnesstest.Turn) { t.Say("<child> & co") }))
	case "refuse":
		t.Fail("AUTH", 401, "bad key")
	case "crash":
		t.Say("so far")
		fmt.Fprint(os.Stderr, "last words")
		os.Exit(3)
	default:
		t.Say(t.Prompt)
	}
}

// long returns size bytes in which a chunk out of place would show.
func long(size int) string {
	var text []byte
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "%099d,", i)
	}
	return string(text[:size])
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func logOf(sessionID string) string { return filepath.Join(os.Getenv(logsVariable), digest(sessionID)) }

func obeyAndLog(t *harnesstest.Turn) {
	log, _ := os.ReadFile(logOf(t.SessionID))
	if err := os.WriteFile(logOf(t.SessionID), fmt.Appendf(log, "%s\n", t.Prompt), 0o600); err != nil {
		panic(err)
	}
	obey(t, strings.Split(strings.TrimSpace(string(log)), "\n"))
}

func resumeFromLog(method string, params json.RawMessage) (any, error) {
	var session struct{ SessionID string }
	_ = json.Unmarshal(params, &session)
	switch method {
	case wire.MethodInitialize:
		return map[string]any{
			"serverInfo":          map[string]string{"name": "durable", "version": "1"},
			"sessionCapabilities": wire.Capabilities{Resume: true, Close: true},
		}, nil
	case wire.MethodResume:
		if _, err := os.Stat(logOf(session.SessionID)); err != nil {
			return nil, fmt.Errorf("session %q not found", session.SessionID)
		}
		return struct{}{}, nil
	case wire.MethodClose:
		return struct{}{}, nil
	}
	return nil, harnesstest.ErrServe
}

// A stage sees every turn of every fake begin, whatever becomes of its node, and
// holds those whose prompt is "gate NAME ...". It fails the test if a prompt
// runs twice, or a session has two turns at once.
type stage struct {
	t   testing.TB
	url string

	mu      sync.Mutex
	ran     map[string]int // prompt → the pid of the node that ran it
	writing map[string]bool
	gates   map[string]*gate
}

type gate struct {
	reached chan int // the node's pid, at each arrival
	opened  chan struct{}
}

func newStage(t testing.TB) *stage {
	s := &stage{t: t, ran: map[string]int{}, writing: map[string]bool{}, gates: map[string]*gate{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *stage) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	session, prompt, node := r.FormValue("session"), r.FormValue("prompt"), must.Get(strconv.Atoi(r.FormValue("node")))
	s.mu.Lock()
	if s.ran[prompt] != 0 {
		s.t.Errorf("%q ran twice", prompt)
	}
	if s.writing[session] {
		s.t.Errorf("session %s has two writers", session)
	}
	s.ran[prompt], s.writing[session] = node, true
	s.mu.Unlock()

	if words := strings.Fields(prompt); len(words) > 1 && words[0] == "gate" {
		g := s.gate(words[1])
		g.reached <- node
		select {
		case <-g.opened:
		case <-r.Context().Done():
		case <-s.t.Context().Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.writing, session)
}

func (s *stage) gate(name string) *gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gates[name] == nil {
		s.gates[name] = &gate{make(chan int, 1000), make(chan struct{})}
	}
	return s.gates[name]
}

func (s *stage) open(name string) { close(s.gate(name).opened) }

// await returns once n more turns wait at the gate.
func (s *stage) await(name string, n int) {
	s.t.Helper()
	for range n {
		must.Receive(s.t, s.gate(name).reached)
	}
}

// hold starts a run and returns once it waits at the gate.
func (s *stage) hold(on runner, name string) <-chan harness.Outcome {
	s.t.Helper()
	outcome := begin(s.t.Context(), on, "gate "+name)
	s.await(name, 1)
	return outcome
}

// ranOn returns the pid of the node that ran prompt, or 0.
func (s *stage) ranOn(prompt string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ran[prompt]
}

// A nodeSpec describes a node's harness, to this process or another.
type nodeSpec struct {
	Capacity int
	// Logs, if set, is the durable fake's state folder. Otherwise the fake is stock.
	Logs string
	// Launch, if set, replaces the fakes.
	Launch *harness.Launch
}

func (spec nodeSpec) config(stageURL string) harness.Config {
	launch := stock.Launch(stageVariable + "=" + stageURL)
	if spec.Logs != "" {
		launch = durable.Launch(stageVariable+"="+stageURL, logsVariable+"="+spec.Logs)
		launch.StateDir = spec.Logs
	}
	if spec.Launch != nil {
		launch = *spec.Launch
	}
	return harness.Config{Launch: launch, MaxRunsPerRuntime: spec.Capacity, Restart: harness.RestartPolicy{MinBackoff: 1}}
}
