package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// How long a model may refuse a call, and how long it may write nothing, while another is left to try.
// The MaxWait that an agent or a fallback gives its own Endpoint replaces both.
const (
	refusalPatience = 5 * time.Second
	silencePatience = 30 * time.Second
)

// outageCodes say nothing against the request, so another model may answer it.
var outageCodes = []string{
	messages.CodeServer, messages.CodeRateLimit, messages.CodeTransport, messages.CodeTimeout, messages.CodeStreamClosed, messages.CodeEmpty,
}

// target returns the model that the turn calls.
func (t *turn) target() (name string, endpoint messages.Endpoint) {
	if t.fallback == 0 {
		return t.role().request.Model, t.role().endpoint
	}
	fallback := t.role().spec.Fallbacks[t.fallback-1]
	return cmp.Or(fallback.Model, t.role().request.Model), host.CompleteEndpoint(fallback.Endpoint, t.role().endpoint)
}

// callAny calls the turn's model, and each of the others while they are down.
// The turn stays with the one that answers, so that its later steps do not wait again.
func (t *turn) callAny(ctx context.Context, request *model.Request, hooks model.Hooks) (*model.Reply, error) {
	models := 1 + len(t.role().spec.Fallbacks)
	busy := -1 // the first that was left although a longer wait might have helped
	for tried := range models - 1 {
		reply, err := t.callBriefly(ctx, request, hooks)
		outage := t.outageOf(err, tried > 0)
		if outage == nil {
			return reply, err
		}
		if busy < 0 && isBusy(outage) {
			busy = t.fallback
		}
		t.switchTo((t.fallback+1)%models, outage, hooks)
	}
	reply, err := t.callModel(ctx, request, hooks, 0)
	if outage := t.outageOf(err, true); outage != nil && busy >= 0 {
		t.switchTo(busy, outage, hooks)
		return t.callModel(ctx, request, hooks, 0)
	}
	return reply, err
}

// outageOf returns the failure for which another model is called, or nil. A fallback must not fail a run that would
// succeed without it, so for a model that stands in for another, every failure counts but an overflow that a summary can mend.
func (t *turn) outageOf(err error, standsIn bool) *model.Error {
	failure, ok := errors.AsType[*model.Error](err)
	if ok && (slices.Contains(outageCodes, failure.Code) || standsIn && (failure.Code != messages.CodeContextOverflow || !t.promptFits())) {
		return failure
	}
	return nil
}

// promptFits reports whether the window has room for the instructions, the tools and the turn's prompt, which cannot be shortened.
func (t *turn) promptFits() bool {
	i := t.history.indexOf(t.task)
	return i < 0 || t.newRequest(nil).FixedTokens()+t.history.entries[i].tokens < t.room()
}

func isBusy(outage *model.Error) bool {
	return outage.StillRefused || outage.Code == messages.CodeRateLimit || outage.Code == messages.CodeTimeout || outage.Status == http.StatusServiceUnavailable
}

func (t *turn) switchTo(fallback int, outage *model.Error, hooks model.Hooks) {
	hooks.Wait(model.Wait{Failure: outage, Attempt: 1}) // which retracts what the last one has streamed
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fallback = fallback
	t.announceModel()
}

// callBriefly is callModel for a model that is not the last to try. A wait for the Endpoint's own limits is no outage.
func (t *turn) callBriefly(ctx context.Context, request *model.Request, hooks model.Hooks) (*model.Reply, error) {
	own := t.role().spec.Endpoint.MaxWait
	if t.fallback > 0 {
		own = t.role().spec.Fallbacks[t.fallback-1].Endpoint.MaxWait
	}
	refusal, silence := cmp.Or(own, refusalPatience), cmp.Or(own, silencePatience)

	brief, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	silent := time.AfterFunc(silence, func() {
		giveUp(&model.Error{Code: messages.CodeTimeout, Message: fmt.Sprintf("the model wrote nothing for %v", silence)})
	})
	silent.Stop() // until an attempt starts
	defer silent.Stop()
	watched := hooks
	watched.Usage = func(usage wire.Usage, final bool) { // it is called when an attempt starts, grows and ends
		if silent.Stop(); !final {
			silent.Reset(silence)
		}
		hooks.Usage(usage, final)
	}
	watched.Wait = func(wait model.Wait) {
		if wait.Failure != nil && wait.DelayMS > refusal.Milliseconds() {
			giveUp(wait.Failure)
		} else {
			hooks.Wait(wait)
		}
	}
	reply, err := t.callModel(brief, request, watched, refusal)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = context.Cause(brief)
	}
	return reply, err
}
