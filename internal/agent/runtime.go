// Package agent is the bundled runtime: Troupe's own agent loop, in the host's process.
//
// A conversation owns a session's log, sandbox and subagents. Each agent in it, the root or a
// subagent, takes its turns on a goroutine, and decides each step from its history alone.
package agent

import (
	"context"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Runtime is a [driver.Runtime] that has no process.
type Runtime struct {
	host     *host.Host
	commands *commandSlots
	conn     driver.Conn // set by Start

	// storing is the context of the store's calls. It outlasts the runs, whose ends are still to be stored.
	storing    context.Context
	endStoring context.CancelFunc

	mu            sync.Mutex
	conversations map[*conversation]struct{} // nil once it is closed
}

// Runtimes returns what makes the runtimes of one Pool. They share the bound on commands.
func Runtimes(h *host.Host) func() *Runtime {
	commands := newCommandSlots(h.MaxCommands)
	return func() *Runtime {
		r := &Runtime{host: h, commands: commands, conversations: map[*conversation]struct{}{}}
		r.storing, r.endStoring = context.WithCancel(context.Background())
		return r
	}
}

// Command implements [driver.Runtime].
func (r *Runtime) Command() *proc.Spec { return nil }

// Start implements [driver.Runtime].
func (r *Runtime) Start(_ context.Context, conn driver.Conn) error {
	r.conn = conn
	return nil
}

// Capabilities implements [driver.Runtime].
func (r *Runtime) Capabilities() wire.Capabilities {
	return wire.Capabilities{Resume: true, Cancel: true, Close: true, Flush: true}
}

// Session implements [driver.Runtime].
func (r *Runtime) Session(id string) driver.Session {
	c := &conversation{runtime: r, id: id}
	if !messages.IsOneShot(id) {
		c.log = &log{store: r.host.Store, id: id}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.ended = r.conversations == nil; !c.ended {
		r.conversations[c] = struct{}{}
	}
	return c
}

// Stored implements [driver.Runtime]. The host reads its own store, with no runtime.
func (r *Runtime) Stored(context.Context, messages.StoreQuery) (messages.StoreReply, error) {
	return messages.StoreReply{}, driver.Unsupported("a query, since its conversations are in the Store")
}

func (r *Runtime) forget(c *conversation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conversations, c)
}

// Close ends every conversation, and waits until what their runs did is stored.
func (r *Runtime) Close() {
	r.mu.Lock()
	conversations := r.conversations
	r.conversations = nil
	r.mu.Unlock()

	defer r.endStoring()
	defer time.AfterFunc(toolGrace+appendPatience, r.endStoring).Stop()
	var ending sync.WaitGroup
	for c := range conversations {
		ending.Go(c.end)
	}
	ending.Wait()
}
