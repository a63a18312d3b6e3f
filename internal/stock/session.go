package stock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// reopenDelay is the pause between requests for a session that is still opening.
const reopenDelay = 20 * time.Millisecond

// A State says whether a process has a session.
type State int

// The states of a [Session].
const (
	Unclaimed State = iota // this Runtime has no claim on it
	Unopened               // the process is not known to have it
	Open                   // the process has it, with its history
	Cancelled              // the process has it, but must load its history again
)

// A Session is a [driver.Session] on a [Runtime].
type Session struct {
	Runtime *Runtime
	ID      string
	State   State
}

// Open implements [driver.Session].
func (s *Session) Open(ctx context.Context, run *driver.Run) (driver.Turn, error) {
	switch {
	case run.TokenBudget != nil && !s.Runtime.announced.Cancel:
		return nil, driver.Unsupported("a token budget, as it cannot cancel a run")
	case run.Agent != nil || run.Answer != nil:
		return nil, driver.Unsupported("an Agent or a typed answer")
	case run.Home != "":
		return nil, driver.Unsupported("a home per run")
	case run.Dir != "" && !s.Runtime.announced.WorkingDir:
		// The official dsh has a method for it, which leaves the workspace as the only writable folder.
		return nil, driver.Unsupported("a working directory per session")
	}
	if err := s.Runtime.Host.CheckTenant(&run.Prompt); err != nil {
		return nil, err
	}
	if !messages.IsOneShot(s.ID) && s.State != Open {
		if err := s.claim(); err != nil {
			return nil, err
		}
		wasUnclaimed := s.State == Unclaimed
		s.State = Unopened
		if err := s.resume(ctx, run); err != nil {
			if wasUnclaimed && (errors.Is(err, messages.ErrSessionLocked) || errors.Is(err, messages.ErrSessionLost)) {
				s.State = Unclaimed // so that Close frees it for others
			}
			return nil, err
		}
	}
	s.State = Open
	if run.Dir != "" {
		if err := s.setDir(ctx, run, run.Dir); err != nil {
			return nil, err
		}
	}
	return s.NewTurn(run), nil
}

// claim keeps every other runtime from writing the session's log.
func (s *Session) claim() error {
	if s.Runtime.holder == nil {
		return nil
	}
	switch err := s.Runtime.holder.Claim(s.ID); {
	case errors.Is(err, claim.ErrHeld):
		return fmt.Errorf("%s: %w", s.ID, messages.ErrSessionLocked)
	case err != nil:
		return fmt.Errorf("cannot claim %s: %w: %w", s.ID, err, messages.ErrTryAgain)
	}
	return nil
}

// resume opens the conversation with its history, if it has any. One that had a history never starts again from nothing.
func (s *Session) resume(ctx context.Context, run *driver.Run) error {
	outcome, err := s.requestResume(ctx)
	switch outcome {
	case resumed:
		run.History = driver.HistoryAnswered
		return nil
	case resumeUnsupported:
		if run.History != driver.HistoryNone || run.MustResume {
			return fmt.Errorf("%w: no process holds %s, and this runtime cannot resume it", messages.ErrSessionLost, s.ID)
		}
	case resumeNoLog:
		if run.History == driver.HistoryAnswered || run.MustResume {
			return fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, s.ID)
		}
	case resumeLocked:
		return fmt.Errorf("%w: %w", messages.ErrSessionLocked, err)
	case resumeImpossible:
		return fmt.Errorf("%w: cannot resume %s: %w", messages.ErrSessionLost, s.ID, err)
	case resumeFailed, resumeBegun:
		return fmt.Errorf("cannot resume %s: %w: %w", s.ID, err, messages.ErrTryAgain)
	case resumeUnanswered:
		return err
	}
	return nil // it starts from nothing, and loses nothing by that
}

// requestResume asks for the session. If a request that timed out is still opening it, it waits to see how
// that ends: if that one found no log, a prompt would start the conversation from nothing.
func (s *Session) requestResume(ctx context.Context) (resumeOutcome, error) {
	r := s.Runtime
	if r.resume.Load() == supportAbsent {
		return resumeUnsupported, nil
	}
	for deadline := time.Now().Add(r.Conn.Timeout(wire.MethodResume)); ; time.Sleep(reopenDelay) {
		err := s.call(ctx, wire.MethodResume)
		outcome := r.readResume(err)
		if outcome != resumeBegun || time.Now().After(deadline) {
			return outcome, err
		}
		if s.call(ctx, wire.MethodWait) == nil { // which is refused until the session is open
			return resumed, nil
		}
	}
}

// setDir makes dir the session's working directory.
func (s *Session) setDir(ctx context.Context, run *driver.Run, dir string) error {
	if _, err := s.Runtime.Host.WorkingDir(dir); err != nil {
		return fmt.Errorf("%w: working directory: %w", messages.ErrInvalid, err)
	}
	if err := run.Context.Err(); err != nil {
		return err // a run that was cancelled must not move the conversation
	}
	_, err := s.Runtime.Conn.Call(ctx, wire.MethodSetDir, wire.SessionParams{SessionID: s.ID, Path: dir})
	return err
}

// call sends a request that takes only the session's id.
func (s *Session) call(ctx context.Context, method string) error {
	_, err := s.Runtime.Conn.Call(ctx, method, wire.SessionParams{SessionID: s.ID})
	return err
}

// IsOpen implements [driver.Session].
func (s *Session) IsOpen() bool { return s.State >= Open }

// Close closes the session, if the process can, and then gives up its claim.
func (s *Session) Close(ctx context.Context) error {
	switch r := s.Runtime; {
	case r.announced.Close:
		s.State = Unopened // a close that times out may still take effect, so the next run must ask
		if err := s.call(ctx, wire.MethodClose); err != nil {
			return err
		}
	case r.resume.Load() != supportAbsent && s.State != Unclaimed && !messages.IsOneShot(s.ID):
		return driver.ErrCannotClose // this process could still write the log, so no other may resume it
	}
	if holder := s.Runtime.holder; holder != nil && !messages.IsOneShot(s.ID) {
		return holder.Release(s.ID)
	}
	return nil
}

// Abort implements [driver.Session].
func (s *Session) Abort() {
	if r := s.Runtime; r.announced.Close {
		s.State = Unopened
		r.Conn.Send(context.Background(), wire.MethodClose, wire.SessionParams{SessionID: s.ID}, func([]byte, error) {})
	}
}
