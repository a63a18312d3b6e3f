package submitted

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

// A view is a conversation's runs as a program without the lock sees them.
type view struct {
	queue store.Queue
	id    string

	cursor sessionlog.Cursor
	runs   Runs
	size   int // about how many bytes it takes
	// requests were in the inbox just before the log was read, so none is missed on its way from one to the other.
	requests []Record
	follower *follower // nil unless a run's events are wanted
}

// refresh reads what is new.
func (v *view) refresh(ctx context.Context) error {
	err := sessionlog.Retry(ctx, retryFor, func() error {
		inbox, _, err := v.queue.Inbox(ctx, v.id)
		if err != nil {
			return err
		}
		v.requests = Requests(inbox)
		if err := v.readLog(ctx); err != nil {
			return err
		}
		return checkNotes(ctx, v.queue, v.id, v.requests)
	})
	return storeError(ctx, err)
}

var recordStart = []byte(`{"type":"` + sessionlog.RunPrefix)

func (v *view) readLog(ctx context.Context) error {
	cursor := v.cursor
	v.cursor = sessionlog.Cursor{} // after a failure, runs may be behind the cursor, so the next read starts anew
	rest, isTail, err := cursor.Rest(ctx, v.queue, v.id)
	if err != nil {
		return err
	}
	defer rest.Close() //nolint:errcheck // it was only read
	if !isTail {
		v.runs, v.size = Runs{}, viewOverhead
		v.follower.restart()
	}
	skips := func(line []byte) bool { return !bytes.HasPrefix(line, recordStart) && !v.follower.wantsEvents(&v.runs) }
	err = sessionlog.ReadAll(rest, skips, func(line *sessionlog.Line) error {
		if !bytes.HasPrefix(line.Raw, recordStart) {
			v.follower.addEvent(line)
			return nil
		}
		record, err := Parse(line.Type, line.Data)
		if err == nil && v.runs.Apply(record) {
			v.size += len(line.Raw)
			v.follower.addRecord(line, record, &v.runs)
		}
		return err
	})
	if err == nil {
		v.cursor = cursor
	}
	return err
}

// request returns the first request of a type about a run that also matches, or nil.
func (v *view) request(recordType, runID string, matches func(Record) bool) *Record {
	i := slices.IndexFunc(v.requests, func(r Record) bool { return r.Type == recordType && r.Run == runID && (matches == nil || matches(r)) })
	if i < 0 {
		return nil
	}
	return &v.requests[i]
}

// run returns a run from the log, or else as the inbox has it.
func (v *view) run(id string) (*Run, error) {
	if run := v.runs.Get(id); run != nil {
		return run, nil
	}
	if r := v.request(Submitted, id, nil); r != nil {
		return &Run{ID: id, Submission: r.Submission}, nil
	}
	return nil, fmt.Errorf("%w: %q in %s", messages.ErrUnknownRun, id, v.id)
}

// decision returns the one that holds for a subject, or is sure to, or nil.
func (v *view) decision(run *Run, s Subject) *Decision {
	if decision := run.Decision(s); decision != nil || run.Outcome != nil || !run.WasSuspendedFor(s) {
		return decision
	}
	if r := v.request(Decided, run.ID, func(r Record) bool { return r.Decision != nil && r.Decision.Subject == s }); r != nil {
		return r.Decision
	}
	return nil
}

// isSuspended is [Run.IsSuspended], unless a request is about to make the run go on.
func (v *view) isSuspended(run *Run) bool {
	isDecided := func(ask Ask) bool { return v.decision(run, ask.Subject) != nil }
	return run.IsSuspended() && !slices.ContainsFunc(run.asks, isDecided) && v.request(Cancelled, run.ID, nil) == nil
}

// next returns the id of the run whose turn it is, or "".
func (v *view) next() string {
	if next := v.runs.Next(); next != nil {
		return next.ID
	}
	for _, r := range v.requests {
		if r.Type == Submitted && v.runs.Get(r.Run) == nil {
			return r.Run
		}
	}
	return ""
}

// storeError returns the error that callers get for one of the store, or nil for nil.
func storeError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return messages.StoreError(err)
}
