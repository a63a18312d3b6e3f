package actors

import (
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A past is what a conversation has to lose.
type past int

const (
	blank    past = iota
	prompted      // a prompt may have reached a runtime
	answered      // a turn has ended, so a log must exist
)

type (
	// eviction asks a Runtime to let go of a conversation that has no run in flight.
	eviction struct {
		private
		conversation *conversation // only to name in the reply
		sessionID    string
	}
	evicted struct {
		slot         *slot
		conversation *conversation
		kept         bool  // the process cannot close it, and no other may resume it meanwhile
		err          error // why it was kept, if not by its nature
		saved        bool  // its log is whole and closed
	}
)

// open takes a task to its prompt, through whichever of these its session
// needs: claim, resume, working directory.
func (r *runtimeActor) open(t *task) {
	r.watch()
	s := t.session
	switch {
	case t.run.TokenBudget > 0 && !r.can.Cancel:
		r.step(t, nil)(unsupported("a token budget, as it cannot cancel a run"))
	case t.oneShot() || s.open:
		r.step(t, func() { r.setDir(t) })(nil)
	case r.holder == nil:
		s.claimed = true
		r.resume(t)
	default:
		holder := r.holder
		r.errand(func() error { return holder.Claim(s.id) }, func(err error) {
			s.claimed = s.claimed || err == nil
			if errors.Is(err, claim.ErrHeld) {
				err = fmt.Errorf("%s: %w", s.id, messages.ErrSessionLocked)
			}
			r.step(t, func() { r.resume(t) })(err)
		})
	}
}

// resume opens a conversation with its history, if it has any. It never starts one anew that had.
func (r *runtimeActor) resume(t *task) {
	s := t.session
	opened := func(err error) {
		s.open = err == nil
		r.step(t, func() { r.setDir(t) })(err)
	}
	withoutResume := func() error {
		if t.past == blank && !t.run.MustResume {
			return nil
		}
		return fmt.Errorf("%w: no process holds %s, and this runtime cannot resume it", messages.ErrSessionLost, s.id)
	}
	if r.noResume {
		opened(withoutResume())
		return
	}
	r.call(wire.MethodResume, wire.SessionParams{SessionID: s.id}, r.cfg.RequestTimeout, func(_ []byte, err error) {
		refusal, refused := errors.AsType[*messages.RPCError](err)
		switch {
		case err == nil, refused && r.can.Close && strings.HasSuffix(refusal.Message, "is already open"): // by a request that timed out
			r.can.Resume, t.past, err = true, answered, nil
		case unknownMethod(err):
			r.noResume, err = true, withoutResume()
		case noLog(err):
			r.can.Resume, err = true, nil
			if t.past == answered || t.run.MustResume {
				err = fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, s.id)
			}
		case refused:
			err = fmt.Errorf("%w: cannot resume %s: %w", messages.ErrSessionLost, s.id, err)
		}
		opened(err)
	})
}

// noLog reports whether err is how a runtime refuses a session that it cannot find.
func noLog(err error) bool {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	return ok && strings.Contains(refusal.Message, `session "`) && strings.Contains(refusal.Message, `" not found`)
}

func (r *runtimeActor) setDir(t *task) {
	if t.run.Dir == "" {
		r.sendPrompt(t)
		return
	}
	cfg, dir := r.cfg, t.run.Dir
	r.errand(func() error {
		if _, err := cfg.workingDir(dir); err != nil {
			return fmt.Errorf("%w: working directory: %w", messages.ErrInvalid, err)
		}
		return nil
	}, r.step(t, func() {
		r.call(wire.MethodSetDir, wire.SessionParams{SessionID: t.sessionID, Path: dir}, cfg.RequestTimeout, func(_ []byte, err error) {
			if unknownMethod(err) {
				err = unsupported("a working directory per session")
			}
			r.step(t, func() { r.sendPrompt(t) })(err)
		})
	}))
}

// flush holds an answer back until its turn is on disk.
func (r *runtimeActor) flush(t *task, o outcome) {
	flushed := func(_ []byte, err error) {
		if err == nil {
			t.past = answered
		} else {
			err = fmt.Errorf("the turn may not be on disk: %w", err)
		}
		r.answer(t, o.result, errors.Join(o.err, err))
		r.release(t)
	}
	if r.closing || r.state >= reaped {
		flushed(nil, r.endError())
		return
	}
	t.tidying, t.unflushed = true, o.result
	r.call(wire.MethodFlush, wire.SessionParams{SessionID: t.sessionID}, r.cfg.RequestTimeout, flushed)
	if contextErr(t.run.Context) != nil { // its cancel may have gone to a Run that was already over
		r.cancel(t)
	}
}

// tidy answers the caller at once, and cancels or closes the session before it serves another.
func (r *runtimeActor) tidy(t *task, method string) {
	t.tidying = true
	r.tell(t, report{})
	r.call(method, wire.SessionParams{SessionID: t.sessionID}, r.cfg.RequestTimeout, func(_ []byte, err error) {
		r.warnOf(method, err)
		r.release(t)
	})
}

func (r *runtimeActor) evict(m eviction) {
	if r.state != ready {
		return // its end frees every session
	}
	s := r.rootSession(m.sessionID)
	reply := evicted{slot: r.pool.slot, conversation: m.conversation}
	letGo := func(err error) {
		r.warnOf("releasing a claim", err)
		r.forgetSession(s)
		r.pool.post(reply)
	}
	unclaim := func() {
		if holder := r.holder; holder != nil && s.claimed {
			r.errand(func() error { return holder.Release(s.id) }, letGo)
		} else {
			letGo(nil)
		}
	}
	switch {
	case s.claimed && r.can.Close:
		r.call(wire.MethodClose, wire.SessionParams{SessionID: s.id}, r.cfg.RequestTimeout, func(_ []byte, err error) {
			if r.warnOf(wire.MethodClose, err); err != nil {
				s.open = false // it may yet close, so the next run must ask
				reply.kept, reply.err = true, err
				r.pool.post(reply)
				return
			}
			reply.saved = s.open
			unclaim()
		})
	case s.claimed && r.can.Resume:
		reply.kept = true
		r.pool.post(reply)
	default:
		unclaim()
	}
}

func (r *runtimeActor) warnOf(action string, err error) {
	if err != nil && r.state == ready && !r.closing {
		r.cfg.Logger.Warn("session upkeep failed", zap.Int("pid", r.pid()), zap.String("action", action), causeField(err))
	}
}
