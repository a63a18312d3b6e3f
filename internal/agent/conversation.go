package agent

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/submitted"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// A conversation is a [driver.Session]. It owns the session's log, its sandbox and its agents, which end with it.
type conversation struct {
	runtime *Runtime
	id      string
	log     *log // nil for a one-shot run, which is not stored

	// working counts the agents' goroutines. One is added only under mu, and not once the conversation has ended.
	working sync.WaitGroup

	// mu guards the rest, and each agent's inbox and events. It is never held while waiting.
	mu       sync.Mutex
	ended    bool
	root     *agent // nil until the conversation is opened, and when it must be loaded again
	dir      string
	hadAgent bool
	// runs holds the latest run, last, and the earlier ones that have left subagents working.
	runs []*run
	// stale means that agents have paused, so that only the log says how they go on.
	stale     bool
	submitted submitted.Runs
	// These are of the submitted run that has started and not ended: its subagents as the log has them, and its calls' ids.
	restored  []*agent
	callIDs   map[string]bool
	workspace *builtin.Workspace // nil until a tool needs it

	unsent   []wire.Frame
	unstored []byte // lines of the log
	writing  *agent // whose header is the last in unstored
}

// Open implements [driver.Session].
func (c *conversation) Open(ctx context.Context, request *driver.Run) (driver.Turn, error) {
	r, err := newRun(c, request)
	if err != nil {
		return nil, err
	}
	if err := c.open(ctx, r); err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

func (c *conversation) open(ctx context.Context, r *run) (err error) {
	defer guard.Recover(&err)
	h := c.runtime.host
	if c.log != nil {
		if err := guard.Call(func() error { return c.resume(ctx, r) }); err != nil { // a Store may be the user's own
			return err
		}
	}
	c.mu.Lock()
	if c.root == nil {
		c.root = &agent{conversation: c, id: c.id}
	}
	oldDir, hadAgent, workspace := cmp.Or(c.dir, h.Cwd), c.hadAgent, c.workspace
	busy := c.submitted.Busy(c.id)
	c.mu.Unlock()

	if r.attempt != nil {
		busy = r.admit(ctx)
	}
	if busy != nil {
		return busy
	}
	dir := cmp.Or(r.Dir, oldDir)
	if hadAgent && r.Agent == nil {
		return host.NeedsAgent(c.id)
	}
	if err := h.CheckDir(&r.Run.Prompt, c.id, dir); err != nil {
		return err
	}
	if err := h.Place(r.Run, dir); err != nil {
		return err
	}
	if r.Agent != nil || dir != oldDir {
		c.stop() // the subagents that earlier runs left have another agent's rights, or work elsewhere
	}
	if workspace != nil && r.spec().UsesWorkspace() && !workspace.Has(r.agent.Sandbox, dir) {
		c.closeWorkspace()
	}
	return r.prepare(dir)
}

// resume locks the conversation for a run, and reads what others have stored since it last had the lock.
func (c *conversation) resume(ctx context.Context, r *run) error {
	served := c.runtime.conn.Context()
	ctx, cancel := contexts.Until(r.Context, ctx, served)
	defer cancel()
	waiting := ctx
	if r.attempt != nil {
		c.stop()
		r.History = driver.HistoryNone // its caller is not there to be told of a log that is lost
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, attemptPatience)
		defer cancel()
	}
	info, current, err := c.log.lock(waiting, r)
	if err == nil {
		deleted := info.Revision != "" // on purpose, if it does not exist
		if !info.Exists() && (r.MustResume || r.History == driver.HistoryAnswered && !deleted) {
			return fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, c.id)
		}
		if info.Exists() {
			r.History = driver.HistoryAnswered
		}
		if !current || !c.IsOpen() {
			err = c.load(ctx, info)
		}
	}
	if err != nil && served.Err() != nil {
		return driver.Unsent(context.Cause(served))
	}
	return err
}

// load brings the root up to date with the log. The caller has the lock.
func (c *conversation) load(ctx context.Context, info store.Info) error {
	c.stop()
	c.mu.Lock()
	root, hadAgent := c.root, c.hadAgent
	hasCopy := root != nil && !c.stale && len(c.unstored) == 0
	c.root, c.stale, c.unstored, c.writing = nil, false, nil, nil
	c.mu.Unlock()

	rest, isTail, err := c.log.read(ctx, hasCopy)
	if err != nil {
		return err
	}
	defer rest.Close() //nolint:errcheck // it was only read
	if !isTail {
		root, hadAgent = &agent{conversation: c, id: c.id}, false
		c.submitted, c.restored = submitted.Runs{}, nil
	}
	hasHadAgent, err := c.replayLog(rest, root, isTail)
	if err != nil {
		return messages.StoreError(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.root, c.dir, c.hadAgent = root, info.Workspace, hadAgent || hasHadAgent
	return nil
}

// flush hands the events so far to the actors, and waits until they are stored. A cancel does not end it.
func (c *conversation) flush() error {
	c.mu.Lock()
	c.send()
	c.mu.Unlock()
	if c.log == nil {
		return nil
	}
	return c.log.append(c.runtime.storing, func() store.Entry {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.runs) > 0 && c.latest().attempt != nil {
			c.latest().noteProgress(false)
		}
		entry := store.Entry{Data: c.unstored, Workspace: c.dir}
		c.unstored, c.writing = nil, nil
		return entry
	})
}

// IsOpen implements [driver.Session].
func (c *conversation) IsOpen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.root != nil && !c.stale
}

// Abort implements [driver.Session].
func (c *conversation) Abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.runs {
		r.cancel(nil)
	}
}

// stop cancels all the agents' work, and waits until it has ended and is stored.
func (c *conversation) stop() {
	c.Abort()
	c.working.Wait()
}

// isBusy reports whether the root or a subagent has work left. The caller has mu.
func (c *conversation) isBusy() bool { return c.root != nil && (c.root.running || c.root.children > 0) }

// forgetFinished lets go of the runs, and so of their callers' contexts, once nothing can wake the root. The caller has mu.
func (c *conversation) forgetFinished() {
	if c.isBusy() || len(c.runs) == 0 || !c.latest().isReleased() {
		return
	}
	for _, r := range c.runs {
		r.cancel(nil)
	}
	c.runs = nil
}

// latest returns the run of the latest prompt. The caller has mu, and there is one.
func (c *conversation) latest() *run { return c.runs[len(c.runs)-1] }

// workspaceOf returns what the run's built-in tools work in.
func (c *conversation) workspaceOf(r *run) *builtin.Workspace {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workspace == nil {
		c.runtime.host.LogSandbox(r.agent.Sandbox)
		c.workspace = builtin.NewWorkspace(r.agent.Sandbox, r.dir)
	}
	return c.workspace
}

// openWorkspace returns nil if no built-in tool has run.
func (c *conversation) openWorkspace() *builtin.Workspace {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.workspace
}

// closeWorkspace ends the processes that commands left running, and removes the session's private folders.
func (c *conversation) closeWorkspace() {
	c.mu.Lock()
	workspace := c.workspace
	c.workspace = nil
	c.mu.Unlock()
	if workspace != nil {
		workspace.Close()
	}
}

// Close implements [driver.Session].
func (c *conversation) Close(context.Context) error {
	c.end()
	c.runtime.forget(c)
	return nil
}

// TryClose implements [driver.TryCloser].
func (c *conversation) TryClose() bool {
	c.mu.Lock()
	mustWait := c.log != nil || c.workspace != nil || c.isBusy()
	c.ended = c.ended || !mustWait
	c.mu.Unlock()
	if mustWait {
		return false
	}
	c.Abort()
	c.runtime.forget(c)
	return true
}

func (c *conversation) end() {
	c.mu.Lock()
	c.ended = true
	c.mu.Unlock()
	c.stop()
	c.closeWorkspace()
	if c.log != nil {
		c.log.close() // last, so that no tool runs beside the conversation's next turn
	}
}
