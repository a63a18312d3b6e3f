package submitted

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/messages"
)

// Runs is the state of a conversation's runs, as its records give it. The zero value has none.
type Runs struct {
	byID       map[string]*Run
	unfinished []*Run // in the order that they take turns
}

// A Run is the state of one run.
type Run struct {
	ID string
	*Submission
	Progress
	Started, Cancelled bool
	// Unclosed counts the attempts since it last paused. Unless the last is under way, their hosts have all died.
	Unclosed int
	// Steering holds the messages that were accepted for it.
	Steering []Steering
	Outcome  *Outcome // nil until it has ended

	attempts int
	subjects map[Subject]*subject
	asks     []Ask // that it has paused for; nil during an attempt
}

type subject struct {
	suspended bool // the run has paused for it, so its handler is not asked again
	decision  *Decision
}

// Get returns nil for a run that is not known.
func (rs *Runs) Get(id string) *Run { return rs.byID[id] }

// Next returns the run whose turn it is, or nil.
func (rs *Runs) Next() *Run {
	if len(rs.unfinished) == 0 {
		return nil
	}
	return rs.unfinished[0]
}

// Current returns the run that has started and not ended, or nil.
func (rs *Runs) Current() *Run {
	if next := rs.Next(); next != nil && next.Started {
		return next
	}
	return nil
}

// Busy returns why the conversation can take no ordinary turn, or nil.
func (rs *Runs) Busy(sessionID string) error {
	switch current := rs.Current(); {
	case current == nil:
		return nil
	case current.IsSuspended():
		return current.Suspension(sessionID)
	default:
		return fmt.Errorf("%w: the submitted run %q of %s has yet to be taken over", messages.ErrTryAgain, current.ID, sessionID)
	}
}

// Apply takes the next record, and reports whether that has changed anything.
func (rs *Runs) Apply(record Record) bool {
	run := rs.byID[record.Run]
	if run == nil && record.Type == Submitted && record.Submission != nil {
		if rs.byID == nil {
			rs.byID = map[string]*Run{}
		}
		run = &Run{ID: record.Run, Submission: record.Submission, subjects: map[Subject]*subject{}}
		rs.byID[run.ID], rs.unfinished = run, append(rs.unfinished, run)
		return true
	}
	if run == nil || run.Outcome != nil || !run.apply(record) {
		return false
	}
	if run.Outcome != nil {
		rs.unfinished = slices.DeleteFunc(rs.unfinished, func(other *Run) bool { return other == run })
	}
	return true
}

func (r *Run) apply(record Record) bool {
	switch decision := record.Decision; {
	case record.Type == Cancelled && !r.Cancelled:
		if r.Cancelled = true; !r.Started { // so it need not wait for its turn
			r.Outcome = &Outcome{FinishReason: "aborted", Err: messages.EncodeError(ErrCancelled)}
		}
	case record.Type == Steered && record.Steering != nil && !r.Cancelled && !r.hasSteering(*record.Steering):
		r.Steering = append(r.Steering, *record.Steering)
	case record.Type == Asked && decision != nil && !r.WasAsked(decision.Subject):
		r.subjects[decision.Subject] = new(subject)
	case record.Type == Decided && decision != nil && r.WasAsked(decision.Subject) && r.Decision(decision.Subject) == nil:
		r.subjects[decision.Subject].decision = decision
	case record.Type == Started:
		r.Started, r.asks = true, nil
		r.attempts++
		r.Unclosed++
	case record.Type == Progressed && record.Progress != nil:
		r.Progress = *record.Progress
	case record.Type == Paused:
		if r.Unclosed = 0; !record.HandedOver {
			r.asks = record.Asks
		}
		for _, ask := range record.Asks {
			r.subjects[ask.Subject] = &subject{suspended: true, decision: r.Decision(ask.Subject)}
		}
	case record.Type == Ended && record.Outcome != nil:
		r.Outcome = record.Outcome
	default:
		return false
	}
	return true
}

func (r *Run) hasSteering(s Steering) bool { return slices.Contains(r.Steering, s) }

// WasAsked reports whether a handler has been asked about s.
func (r *Run) WasAsked(s Subject) bool { return r.subjects[s] != nil }

// WasSuspendedFor reports whether a handler has left s to a person.
func (r *Run) WasSuspendedFor(s Subject) bool { return r.WasAsked(s) && r.subjects[s].suspended }

// Decision returns nil for a subject that has none.
func (r *Run) Decision(s Subject) *Decision {
	if !r.WasAsked(s) {
		return nil
	}
	return r.subjects[s].decision
}

// IsSuspended reports whether nothing but a request can make the run go on.
func (r *Run) IsSuspended() bool {
	isDecided := func(ask Ask) bool { return r.Decision(ask.Subject) != nil }
	return len(r.asks) > 0 && !r.Cancelled && r.Outcome == nil && !slices.ContainsFunc(r.asks, isDecided)
}

// Suspension says what a suspended run waits for.
func (r *Run) Suspension(sessionID string) *messages.SuspendedError {
	suspended := &messages.SuspendedError{RunInfo: r.Info(sessionID)}
	for _, ask := range r.asks {
		if ask.Approval != nil {
			suspended.Approvals = append(suspended.Approvals, *ask.Approval)
		} else if ask.Questions != nil {
			suspended.Questions = append(suspended.Questions, cloneQuestions(*ask.Questions))
		}
	}
	return suspended
}

// cloneQuestions returns a copy that a caller may change, since the Run is cached.
func cloneQuestions(asked messages.Questions) messages.Questions {
	asked.Questions = slices.Clone(asked.Questions)
	for i, question := range asked.Questions {
		asked.Questions[i].Options = slices.Clone(question.Options)
	}
	return asked
}

// Info says which run it is, and whose.
func (r *Run) Info(sessionID string) messages.RunInfo {
	return messages.RunInfo{SessionID: sessionID, RunID: r.ID, Tenant: r.Tenant, Metadata: maps.Clone(r.Metadata)}
}

// Result returns what the run has come to so far, and its error: nil unless it has failed, or is suspended.
func (r *Run) Result(sessionID string) (*messages.Result, error) {
	result := &messages.Result{SessionID: sessionID, Usage: r.Usage}
	if o := r.Outcome; o != nil {
		result.FinalResponse, result.Value, result.FinishReason, result.Model = o.FinalResponse, slices.Clone(o.Value), o.FinishReason, o.Model
		return result, o.Err.Decode()
	}
	if r.IsSuspended() {
		return result, r.Suspension(sessionID)
	}
	return result, nil
}
