package dsh

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/gateway"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A turn is a [driver.Turn]. Its model calls are let through the gateway until it ends.
type turn struct {
	*stock.Turn
	session *session
	agent   *host.Agent
	pass    *gateway.Pass
	end     context.CancelFunc
	run     *driver.Run
	box     *sandbox.Sandbox
	output  string // the box's folder for what dsh stores

	badAnswers atomic.Int32
	prepared   atomic.Bool // for a tool that can write
}

type promptParams struct {
	SessionID string       `json:"sessionId"`
	Content   []wire.Block `json:"contentBlocks"`
	Settings  *settings    `json:"settings"`
	Record    *record      `json:"record,omitempty"` // nil if it has not changed
}

func (s *session) newTurn(run *driver.Run, agent *host.Agent, params promptParams) *turn {
	r := s.runtime
	t := &turn{Turn: s.NewTurn(run), session: s, run: run, agent: agent, box: s.box, output: s.output}
	var ctx context.Context
	ctx, t.end = context.WithCancel(run.Work)
	t.pass = r.gateway.Admit(ctx, gateway.Run{Endpoint: agent.Endpoint, Tenant: run.Tenant, Hooks: t.hooks})
	context.AfterFunc(ctx, t.pass.Revoke)

	params.Settings.Token = t.pass.Token
	t.Params = params
	s.turn.Store(t)
	return t
}

// hooks counts one model call against the run, and announces its waits.
func (t *turn) hooks(sessionID string) model.Hooks {
	hooks := t.Meter.Hooks()
	hooks.Wait = func(wait model.Wait) {
		sessionID := cmp.Or(sessionID, t.session.ID)
		t.session.runtime.Conn.Notify(wire.Frame{Notification: wait.Notification(sessionID)})
	}
	return hooks
}

func (t *turn) Prompt(ctx context.Context, accepted func(messageID string, err error)) {
	t.Send(ctx, func(result []byte, err error) {
		switch {
		case driver.IsRefusal(err): // the plugin hands dsh the prompt last
			accepted("", messages.NotSent(typed(err)))
		case err != nil:
			accepted("", err)
		default:
			accepted(messages.ParsePromptResult(result))
		}
	})
}

// Err prefers the gateway's account of a failed call, of which dsh sees only a status.
func (t *turn) Err(end wire.TurnEnd) error {
	if failure := t.pass.Failure(t.session.ID); failure != nil && end.Kind == "error" {
		call, ok := errors.AsType[*model.Error](failure)
		if !ok {
			return failure
		}
		end.Error.Code, end.Error.Status, end.Error.Message = call.Code, call.Status, call.Message
	}
	if err := t.agent.Err(end, t.Meter); err != nil {
		return err
	}
	return t.Turn.Err(end)
}

func (t *turn) Flush(ctx context.Context) error {
	t.pass.Revoke()
	t.box.EndRun()
	if messages.IsOneShot(t.session.ID) {
		return nil
	}
	return t.Turn.Flush(ctx)
}

func (t *turn) MayHaveWritten() bool { return t.prepared.Load() }

func (t *turn) Release() {
	t.end()
	t.session.turn.CompareAndSwap(t, nil)
	t.Turn.Release()
}
