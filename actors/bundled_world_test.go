package actors_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/store"
)

// A world is the model, the tool and the store of the bundled runtime, all in memory.
// Each model call and each payment waits at a gate, which the test opens.
type world struct {
	agent harness.Agent
	store *memoryStore

	mu         sync.Mutex
	gates      []chan struct{}
	allOpen    bool
	ledger     map[string]int // how often each payment was made
	violations []string
}

func newWorld() *world {
	w := &world{store: &memoryStore{logs: map[string]*memoryLog{}}, ledger: map[string]int{}}
	w.agent.Tools = []harness.Tool{harness.NewTool("pay", "Pays.", w.pay), harness.Subagent}
	return w
}

// gate returns a channel that is closed when the caller may go on.
func (w *world) gate() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	gate := make(chan struct{})
	if w.allOpen {
		close(gate)
	} else {
		w.gates = append(w.gates, gate)
	}
	return gate
}

func (w *world) openGate(pick int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.gates) > 0 {
		i := pick % len(w.gates)
		close(w.gates[i])
		w.gates = slices.Delete(w.gates, i, i+1)
	}
}

func (w *world) openGates() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, gate := range w.gates {
		close(gate)
	}
	w.gates, w.allOpen = nil, true
}

// pay ignores its context, as a tool that has committed does.
func (w *world) pay(_ context.Context, payment struct{ Key string }) (string, error) {
	w.mu.Lock()
	w.ledger[payment.Key]++
	w.mu.Unlock()
	<-w.gate()
	return "paid", nil
}

type chatMessage struct {
	Role, Content string
	ToolCalls     []struct{ ID string } `json:"tool_calls"`
	ToolCallID    string                `json:"tool_call_id"`
}

// RoundTrip is the model. A prompt is a kind of work, and the key of its payment.
func (w *world) RoundTrip(request *http.Request) (*http.Response, error) {
	var body struct{ Messages []chatMessage }
	if err := errors.Join(json.NewDecoder(request.Body).Decode(&body), request.Body.Close()); err != nil {
		return nil, err
	}
	w.checkCalls(body.Messages)
	select {
	case <-w.gate():
	case <-request.Context().Done():
		return nil, request.Context().Err()
	}
	events := fmt.Sprintf("data: {\"choices\":[%s]}\n\ndata: [DONE]\n\n", reply(body.Messages))
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(strings.NewReader(events)),
	}, nil
}

// checkCalls notes a request that a real server would refuse.
func (w *world) checkCalls(history []chatMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, m := range history {
		for j, call := range m.ToolCalls {
			if at := i + 1 + j; at >= len(history) || history[at].ToolCallID != call.ID {
				w.violations = append(w.violations, fmt.Sprintf("the call %s is not followed by its result: %+v", call.ID, history))
			}
		}
	}
}

func reply(history []chatMessage) string {
	var work, key string
	var called bool
	for _, m := range history {
		if verb, rest, _ := strings.Cut(m.Content, " "); m.Role == "user" && slices.Contains([]string{"say", "pay", "child", "foreground", "background"}, verb) {
			work, key, called = verb, rest, false
		}
		called = called || m.Role == "tool"
	}
	name, arguments := "pay", fmt.Sprintf(`{"Key":%q}`, key)
	switch {
	case work == "child" && called:
		return `{"delta":{"content":"paid"},"finish_reason":"stop"}`
	case work == "say" || called:
		return fmt.Sprintf(`{"delta":{"content":"answer %s"},"finish_reason":"stop"}`, key)
	case work == "foreground" || work == "background":
		name, arguments = "subagent", fmt.Sprintf(`{"prompt":"child %s","run_in_background":%t}`, key, work == "background")
	}
	return fmt.Sprintf(`{"delta":{"tool_calls":[{"index":0,"id":%q,"function":{"name":%q,"arguments":%q}}]},"finish_reason":"tool_calls"}`, key, name, arguments)
}

// A memoryStore can fail an append, and take all their locks from the hosts so far.
type memoryStore struct {
	mu   sync.Mutex
	logs map[string]*memoryLog
	// A host may write only while epoch is as it was when it connected.
	epoch int
	// failNext makes the next append fail, and storeFailed has that one stored all the same.
	failNext, storeFailed bool
}

type memoryLog struct {
	data     []byte
	dir      string
	unlocked chan struct{} // nil unless it is locked
}

// A memoryConn is one host's view of a memoryStore.
type memoryConn struct {
	*memoryStore
	connected int // the epoch then
}

func (s *memoryStore) connect() store.Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	return memoryConn{s, s.epoch}
}

func (s *memoryStore) failNextAppend(stored bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failNext, s.storeFailed = true, stored
}

func (s *memoryStore) heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failNext = false
}

func (s *memoryStore) fence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch++
	for _, log := range s.logs {
		log.unlock()
	}
}

func (l *memoryLog) unlock() {
	if l.unlocked != nil {
		close(l.unlocked)
		l.unlocked = nil
	}
}

func (c memoryConn) Lock(ctx context.Context, id string) (store.Writer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.logs[id] == nil {
		c.logs[id] = &memoryLog{}
	}
	for log := c.logs[id]; ctx.Err() == nil; {
		unlocked := log.unlocked
		if c.epoch != c.connected {
			return nil, store.ErrLockLost
		} else if unlocked == nil {
			log.unlocked = make(chan struct{})
			return &memoryWriter{c.memoryStore, log, log.unlocked, log.info(id)}, nil
		}
		c.mu.Unlock()
		select {
		case <-unlocked:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return nil, ctx.Err()
}

func (l *memoryLog) info(id string) store.Info {
	if len(l.data) == 0 {
		return store.Info{ID: id}
	}
	return store.Info{ID: id, Workspace: l.dir, Bytes: int64(len(l.data)), Revision: fmt.Sprint(len(l.data))}
}

func (c memoryConn) Read(_ context.Context, id string) (io.ReadCloser, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if log := c.logs[id]; log != nil && len(log.data) > 0 {
		return io.NopCloser(bytes.NewReader(log.data)), nil
	}
	return nil, store.ErrNotFound
}

func (memoryConn) List(context.Context, string, int) ([]store.Info, string, error) {
	return nil, "", errors.ErrUnsupported
}

type memoryWriter struct {
	*memoryStore
	log  *memoryLog
	held chan struct{} // the log's unlocked, for as long as it has the lock
	info store.Info
}

func (w *memoryWriter) Info() store.Info             { return w.info }
func (w *memoryWriter) Delete(context.Context) error { return errors.ErrUnsupported }

func (w *memoryWriter) Append(_ context.Context, entry store.Entry) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.log.unlocked != w.held {
		return store.ErrLockLost
	}
	if !w.failNext || w.storeFailed {
		w.log.data, w.log.dir = append(w.log.data, entry.Data...), entry.Workspace
	}
	if w.failNext {
		w.failNext = false
		return store.ErrLockLost // which is not tried again
	}
	w.info = w.log.info(w.info.ID)
	return nil
}

func (w *memoryWriter) Unlock(context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.log.unlocked == w.held {
		w.log.unlock()
	}
	return nil
}
