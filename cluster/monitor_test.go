package cluster_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// A monitor is an HTTP server that every fake calls when a turn begins. It holds a turn
// whose prompt is "gate NAME ..." until the test opens that gate. It fails the test if a
// prompt runs twice, or a session has two turns at once.
type monitor struct {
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

func newMonitor(t testing.TB) *monitor {
	m := &monitor{t: t, ran: map[string]int{}, writing: map[string]bool{}, gates: map[string]*gate{}}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *monitor) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	session, prompt, node := r.FormValue("session"), r.FormValue("prompt"), must.Get(strconv.Atoi(r.FormValue("node")))
	m.mu.Lock()
	if m.ran[prompt] != 0 {
		m.t.Errorf("%q ran twice", prompt)
	}
	if m.writing[session] {
		m.t.Errorf("session %s has two writers", session)
	}
	m.ran[prompt], m.writing[session] = node, true
	m.mu.Unlock()

	if words := strings.Fields(prompt); len(words) > 1 && words[0] == "gate" {
		g := m.gate(words[1])
		g.reached <- node
		select {
		case <-g.opened:
		case <-r.Context().Done():
		case <-m.t.Context().Done():
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.writing, session)
}

func (m *monitor) gate(name string) *gate {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.gates[name] == nil {
		m.gates[name] = &gate{make(chan int, 1000), make(chan struct{})}
	}
	return m.gates[name]
}

func (m *monitor) open(name string) { close(m.gate(name).opened) }

// await returns once n more turns wait at the gate.
func (m *monitor) await(name string, n int) {
	m.t.Helper()
	for range n {
		must.Receive(m.t, m.gate(name).reached)
	}
}

// hold starts a run and returns once it waits at the gate.
func (m *monitor) hold(on runtest.Runner, name string) <-chan harness.Outcome {
	m.t.Helper()
	outcome := runtest.Begin(m.t.Context(), on, "gate "+name)
	m.await(name, 1)
	return outcome
}

// ranOn returns the pid of the node that ran prompt, or 0.
func (m *monitor) ranOn(prompt string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ran[prompt]
}
