package stock

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Turn is a [driver.Turn] on a [Session].
type Turn struct {
	session *Session
	// Params is what the prompt is sent with.
	Params any
	Meter  *host.Meter

	prompt driver.Request // nil until it is sent
	locked atomic.Bool    // the prompt was refused, as another process has the session
}

// NewTurn returns the turn of a run on the open session.
func (s *Session) NewTurn(run *driver.Run) *Turn {
	meter := &host.ScopeOf(run.Context, run.TokenBudget).Meter
	return &Turn{session: s, Params: wire.SessionParams{SessionID: s.ID, Content: run.Content}, Meter: meter}
}

// Prompt implements [driver.Turn].
func (t *Turn) Prompt(ctx context.Context, accepted func(messageID string, err error)) {
	t.Send(ctx, func(result []byte, err error) {
		if err != nil {
			err = promptError(err)
			t.locked.Store(errors.Is(err, messages.ErrSessionLocked))
			accepted("", err)
			return
		}
		accepted(messages.ParsePromptResult(result))
	})
}

// Send sends the prompt, and later calls done with the response.
func (t *Turn) Send(ctx context.Context, done func(result []byte, err error)) {
	r := t.session.Runtime
	t.prompt = r.Conn.Send(ctx, wire.MethodPrompt, t.Params, done)
}

// Withdraw implements [driver.Turn].
func (t *Turn) Withdraw() bool { return t.prompt == nil || t.prompt.Withdraw() }

// Steer implements [driver.Turn].
func (t *Turn) Steer(ctx context.Context, text string) error {
	r := t.session.Runtime
	if !r.announced.Plugin {
		return driver.Unsupported("steering")
	}
	response, err := r.Conn.Call(ctx, wire.MethodSteer, wire.SessionParams{SessionID: t.session.ID, Content: []wire.Block{wire.Text(text)}})
	if err != nil && ctx.Err() == nil {
		return err
	}
	var result wire.SteerResult
	if err != nil || wire.Decode(response, &result) != nil || !result.Accepted {
		return messages.ErrNoRun
	}
	return nil
}

// Spend implements [driver.Turn].
func (t *Turn) Spend(provider string, usage wire.Usage) error {
	// The host has counted the calls that it made itself, failed attempts included.
	if can := t.session.Runtime.announced; provider != wire.HostedProvider || !can.Plugin {
		t.Meter.Add(usage)
	}
	return t.Meter.OverBudget()
}

// Usage implements [driver.Turn].
func (t *Turn) Usage() wire.Usage { return t.Meter.Total() }

// Err implements [driver.Turn].
func (t *Turn) Err(end wire.TurnEnd) error { return turnError(end) }

// Flush implements [driver.Turn].
func (t *Turn) Flush(ctx context.Context) error { return t.session.call(ctx, wire.MethodFlush) }

// Cancel implements [driver.Turn].
func (t *Turn) Cancel(ctx context.Context) error {
	if t.session.Runtime.Capabilities().Resume {
		t.session.State = Cancelled
	}
	return t.session.call(ctx, wire.MethodCancel)
}

// Release implements [driver.Turn].
func (t *Turn) Release() {
	if t.prompt != nil {
		t.prompt.Forget()
	}
	if t.locked.Load() {
		t.session.State = Unclaimed // so that the next turn resumes what the other process has written
	}
}
