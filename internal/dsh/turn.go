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

	badAnswers atomic.Int32
}

type promptParams struct {
	SessionID string       `json:"sessionId"`
	Content   []wire.Block `json:"contentBlocks"`
	Settings  settings     `json:"settings"`
}

func (s *session) newTurn(run *driver.Run, agent *host.Agent, policy any) *turn {
	r := s.runtime
	t := &turn{Turn: s.NewTurn(run), session: s, run: run, agent: agent}
	var ctx context.Context
	ctx, t.end = context.WithCancel(run.Work)
	t.pass = r.gateway.Admit(ctx, gateway.Run{Endpoint: agent.Endpoint, Tenant: agent.Tenant, Hooks: t.hooks})
	context.AfterFunc(ctx, t.pass.Revoke)

	sent := newSettings(r.Host, run, agent)
	sent.Token, sent.Sandbox = t.pass.Token, policy
	t.Params = promptParams{SessionID: s.ID, Content: run.Content, Settings: sent}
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
		if err != nil {
			accepted("", err)
		} else if err = decode(result, new(struct{})); err != nil {
			accepted("", messages.NotSent(err))
		} else {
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
	return t.Turn.Flush(ctx)
}

func (t *turn) Release() {
	t.end()
	t.session.turn.CompareAndSwap(t, nil)
	t.Turn.Release()
}
