package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

const (
	// attemptPatience is how long an attempt waits for the lock. Its holder serves the conversation's requests too.
	attemptPatience = 3 * time.Second
	// maxHostDeaths is how many hosts may die in a row while they work on a run.
	maxHostDeaths = 10
)

// errNotNext refuses an attempt whose run is not the one to go on.
var errNotNext = errors.New("it is not the run's turn")

func (c *conversation) inboxes() store.Queue { return c.log.store.(store.Queue) }

// admit brings the log up to date with the inbox, and returns nil if the attempt's run is to go on. The caller has the lock.
func (r *run) admit(ctx context.Context) error {
	if err := r.readInbox(ctx); err != nil {
		return err
	}
	if r.isNext() {
		return nil
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	return errNotNext
}

// isNext ends the runs that must not go on, and reports whether it is then the turn of the attempt's.
func (r *run) isNext() bool {
	c, at := r.conversation, r.attempt
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch next := c.submitted.Next(); {
		case next == nil:
			return false
		case next.IsSuspended():
			c.stale = true
			return false
		case next.Cancelled:
			c.endRun(next, "", nil, submitted.ErrCancelled)
		case next.Unclosed >= maxHostDeaths:
			c.endRun(next, "", nil, &messages.LimitError{Limit: "the number of hosts that may die while they work on a run", Max: maxHostDeaths})
		case at.IsFor(next) && at.Failure != nil:
			c.endRun(next, "", nil, at.Failure)
		default:
			return at.IsFor(next) && !r.mustPause()
		}
	}
}

// readInbox adds the requests that are new to the log, and acts on them.
func (r *run) readInbox(ctx context.Context) error {
	c, at := r.conversation, r.attempt
	var inbox []byte
	var revision string
	err := guard.Call(func() (err error) {
		inbox, revision, err = c.inboxes().Inbox(ctx, c.id)
		return err
	})
	if err != nil || revision == at.inbox {
		return messages.StoreError(err)
	}
	requests := submitted.Requests(inbox)
	c.mu.Lock()
	defer c.mu.Unlock()
	if at.over {
		return nil
	}
	at.inbox = revision
	for _, request := range requests {
		current := c.submitted.Current()
		if !c.recordRun(request) || current == nil || current.ID != request.Run {
			continue
		}
		switch isLive := at.stored != nil && r.ctx.Err() == nil; {
		case request.Type == submitted.Steered && isLive:
			c.root.notice(userMessage(textBlock(request.Steering.Text)))
		case request.Type == submitted.Steered:
			c.root.noticeLater(userMessage(textBlock(request.Steering.Text)))
		case request.Type == submitted.Cancelled && isLive:
			r.cancel(stopError{submitted.ErrCancelled})
		}
	}
	return nil
}

// recordRun adds a record to the log, unless it changes nothing, and reports whether it did. The caller has mu.
func (c *conversation) recordRun(record submitted.Record) bool {
	isNew := c.apply(record)
	if isNew {
		c.root.record(record.Type, record)
	}
	return isNew
}

// apply takes a record that is in the log, or about to be.
func (c *conversation) apply(record submitted.Record) bool {
	was := c.submitted.Current()
	isNew := c.submitted.Apply(record)
	if c.submitted.Current() != was {
		c.restored, c.callIDs = nil, map[string]bool{}
	}
	return isNew
}

// endRun records the outcome of the run whose turn it is. No agent is working. The caller has mu.
func (c *conversation) endRun(run *submitted.Run, modelName string, value *json.RawMessage, err error) {
	outcome := &submitted.Outcome{FinishReason: aborted, Model: modelName, Err: messages.EncodeError(err)}
	if root := c.root; run.Started {
		root.retract()
		if root.inTurn() {
			root.endTurn(wire.TurnEnd{Kind: aborted})
		}
		root.addNotices()
		outcome.FinalResponse = root.history.lastSaid(root.task)
		if root.history.repliedAt > root.task {
			outcome.Model = root.history.lastModel
		}
		if err == nil || root.end.Kind != completed {
			outcome.FinishReason = root.end.Kind
		}
	}
	if value != nil && err == nil {
		outcome.Value = *value
	}
	c.recordRun(submitted.Record{Type: submitted.Ended, Run: run.ID, Outcome: outcome})
}

// settle stores the log, tells the store what the conversation needs next, and unlocks it.
func (r *run) settle(ctx context.Context) error {
	c, at := r.conversation, r.attempt
	defer c.log.unlock(r)
	if at.watched != nil {
		<-at.watched
	}
	if err := c.flush(); err != nil {
		return err
	}
	c.mu.Lock()
	report, state := new(submitted.Report), store.Finished
	if next := c.submitted.Next(); next != nil && next.IsSuspended() {
		state = store.Suspended
	} else if next != nil {
		report.Next, state = next.Job(), store.Ready
	}
	c.mu.Unlock()
	if at.inbox != "" {
		err := guard.Call(func() error {
			settled, err := c.inboxes().Settle(ctx, c.id, at.inbox, state)
			report.Unread = !settled
			return err
		})
		if err != nil {
			return fmt.Errorf("settling the inbox: %w", messages.StoreError(err))
		}
	}
	at.Report.Store(report)
	return nil
}
