package hosted

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/wire"
)

// An agent is what one run's model calls and tools are served under. It is safe for concurrent use.
type agent struct {
	*host.Agent
	firstIdle bool        // its run may leave subagents working
	observed  bool        // its run has an observer
	meter     *host.Meter // nil for a prompt that a harness.Client sent
	steps     atomic.Int64

	mergers sync.Map // of its model calls that are under way, as keys

	readOnce sync.Once
	agentsMD string
}

// workspaceInstructions returns what the workspace's AGENTS.md adds to the instructions. It is
// read once for a run, so that the start of the requests stays the same, and the server can cache it.
func (a *agent) workspaceInstructions(dir string) string {
	if a.Listed == nil || a.Listed.AgentsMD {
		a.readOnce.Do(func() {
			if roots := a.Sandbox.WorkRoots; roots == nil || disk.WithinAny(disk.Resolve(dir), roots) {
				a.agentsMD = tool.AgentsMD(dir)
			}
		})
	}
	return a.agentsMD
}

// A turn is a [driver.Turn].
type turn struct {
	*stock.Turn
	session *session
	run     *driver.Run
	agent   *agent
}

func (s *session) newTurn(run *driver.Run) *turn {
	h := s.runtime.Host
	t := &turn{Turn: s.NewTurn(run), session: s, run: run}
	t.agent = &agent{Agent: h.Agent(&run.Prompt), firstIdle: run.FirstIdle, observed: run.Live != nil, meter: t.Meter}
	t.Params = wire.SessionParams{SessionID: s.ID, Content: run.Content, Settings: h.Settings(run.Run, t.agent.Agent)}
	return t
}

func (t *turn) Prompt(ctx context.Context, accepted func(string, error)) {
	t.session.agent.Store(t.agent)
	t.Turn.Prompt(ctx, accepted)
}

func (t *turn) Err(end wire.TurnEnd) error {
	if err := t.agent.Err(end, t.Meter); err != nil {
		return err
	}
	return t.Turn.Err(end)
}

// Flush also frees the conversation for other replicas.
func (t *turn) Flush(ctx context.Context) error {
	err := t.Turn.Flush(ctx)
	if behind := t.session.runtime.logs.unlock(t.session.ID, t.run); behind != nil {
		return behind
	}
	return err
}

func (t *turn) Cancel(ctx context.Context) error {
	t.agent.flushDeltas()
	t.session.runtime.tools.stop(t.session.ID)
	return t.Turn.Cancel(ctx)
}

func (t *turn) Release() {
	t.session.runtime.logs.unlockSoon(t.session.ID, t.run)
	t.Turn.Release()
}
