package actors

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

type (
	// assignment gives a Runtime a run. No other is in flight on its session.
	assignment struct {
		private
		job       *job // only to name in reports
		run       *messages.Run
		sessionID string
		past      past
	}
	// report tells the Pool about a job: its answer, that its session is free again, or both.
	report struct {
		job    *job
		answer *messages.RunDone
		over   bool
		// retry, with over, hands back a job that was never sent.
		retry error
		// With over, for a conversation:
		past      past
		open      bool
		resumable bool
	}
)

// A task is a run in a Runtime's hands. It lasts until the session is free
// again, which may be after its caller has been answered.
type task struct {
	assignment
	caller  caller[messages.RunDone] // without a Pool
	session *session
	unwatch func() bool

	prompt    *call // nil until the session is open
	actor     *actor.PID
	answered  bool
	news      *messages.RunDone // an answer that has yet to be reported
	tidying   bool              // a flush, a cancel or a close is under way
	unflushed *messages.Result  // what waits for the flush
}

func (t *task) oneShot() bool { return t.run.SessionID == "" }

// unsent reports whether the prompt was never written, and never will be.
func (t *task) unsent() bool { return t.prompt == nil || t.prompt.withdraw() }

// checkRun reports why no runtime under cfg could serve run.
func checkRun(cfg *Config, run *messages.Run) error {
	const echo = 1 << 10 // what the receipt adds around the prompt
	size, err := run.Check()
	if err == nil && size+echo > cfg.Limits.FrameBytes {
		err = fmt.Errorf("%w: prompt of %d bytes is %w", messages.ErrInvalid, size, &messages.LimitError{Limit: "Limits.FrameBytes", Max: cfg.Limits.FrameBytes})
	}
	return cmp.Or(err, contextErr(run.Context))
}

// deliver ends a run for its caller.
func deliver(to caller[messages.RunDone], answer *messages.RunDone) {
	if live := answer.Run.Live; live != nil {
		live.End(io.EOF)
	}
	to.reply(answer)
}

func (r *runtimeActor) admitAlone(run *messages.Run, from caller[messages.RunDone]) {
	err := checkRun(r.cfg, run)
	if err == nil && run.SessionID != "" {
		err = fmt.Errorf("%w: a conversation needs a Pool", messages.ErrInvalid)
	}
	if err != nil {
		deliver(from, &messages.RunDone{Run: run, Err: messages.NotSent(err)})
		return
	}
	t := r.admit(assignment{run: run, sessionID: messages.NewOneShotID()})
	t.caller = from
	r.whenReady(r.step(t, func() { r.open(t) }))
}

func (r *runtimeActor) admitAssigned(a assignment) {
	switch r.state {
	case ready:
		r.open(r.admit(a))
	case stopping, reaped, leaving:
		r.pool.post(report{job: a.job, over: true, retry: r.endError()})
	default: // meant for the last incarnation: the Pool took it back at gone
	}
}

func (r *runtimeActor) admit(a assignment) *task {
	t := &task{assignment: a, session: r.rootSession(a.sessionID)}
	t.session.task, r.tasks[t] = t, struct{}{}
	t.unwatch = r.self.whenDone(a.run.Context, continuation(func() { r.cancel(t) }))
	return t
}

// step wraps what comes next on a task's way to its prompt, with what may have intervened.
func (r *runtimeActor) step(t *task, next func()) func(error) {
	return func(err error) {
		switch err = cmp.Or(contextErr(t.run.Context), err); {
		case !r.holds(t):
		case r.state != ready && !t.answered:
			r.giveBack(t)
		case err != nil || t.answered:
			r.drop(t, err)
		default:
			next()
		}
	}
}

func (r *runtimeActor) holds(t *task) bool {
	_, ok := r.tasks[t]
	return ok
}

func (r *runtimeActor) sendPrompt(t *task) {
	run := &runActor{cfg: r.cfg, runtime: r.self, task: t, prompt: &t.run.Prompt, live: t.run.Live, root: t.sessionID}
	if !t.run.NoHistory {
		run.history = make([]wire.Notification, 0, r.usualHistory)
	}
	t.actor = r.ctx.Spawn(actor.PropsFromProducer(func() actor.Actor { return run }, inline))

	params := wire.SessionParams{SessionID: t.sessionID, Content: t.run.Content}
	t.prompt = r.call(wire.MethodPrompt, params, r.cfg.RequestTimeout, func(result []byte, err error) {
		messageID, malformed := messages.ParsePromptResult(result)
		err = cmp.Or(err, malformed)
		if noLog(err) { // of a session that was cancelled, and that the prompt was to resume
			err = fmt.Errorf("%w: %w", messages.ErrSessionLost, err)
		}
		if _, refused := errors.AsType[*messages.RPCError](err); refused || err != nil && (r.closing || r.state >= reaped) {
			r.ctx.Send(t.actor, abort{err: err})
		} else {
			r.ctx.Send(t.actor, accepted{messageID: messageID, err: err})
		}
	})
}

func (r *runtimeActor) cancel(t *task) {
	switch err := t.run.Context.Err(); {
	case !r.holds(t) || t.answered:
	case t.prompt == nil: // the step under way releases it
		r.answer(t, nil, err)
		r.tell(t, report{})
	case t.unsent():
		r.drop(t, err)
	case t.tidying: // only the flush was left
		r.answer(t, t.unflushed, err)
		r.tell(t, report{})
	default:
		r.ctx.Send(t.actor, abandon{err: err})
	}
}

// drop ends a task whose prompt was not sent.
func (r *runtimeActor) drop(t *task, err error) {
	r.answer(t, nil, err)
	if t.oneShot() && t.run.Dir != "" && r.can.Close && r.state == ready { // setting the directory made the session
		r.tidy(t, wire.MethodClose)
	} else {
		r.release(t)
	}
}

// finish acts on a Run's outcome.
func (r *runtimeActor) finish(o outcome) {
	t := o.task
	if !r.holds(t) || t.tidying {
		return
	}
	if timeout, ok := errors.AsType[*messages.RequestTimeoutError](o.err); ok && timeout.Stderr == "" && r.state == ready {
		timeout.Stderr = r.process.Stderr()
	}
	if o.ending == settled && o.result != nil && !t.run.NoHistory {
		r.usualHistory = min(len(o.result.Notifications), 256)
	}
	if o.ending == settled && !t.oneShot() && r.can.Flush && !t.answered {
		r.flush(t, o)
		return
	}
	if o.ending == settled {
		t.past = answered
	}
	r.answer(t, o.result, o.err)

	switch alive := r.state == ready; {
	case alive && t.oneShot() && r.can.Close:
		r.tidy(t, wire.MethodClose)
	case alive && o.ending != settled && r.can.Cancel:
		r.tidy(t, wire.MethodCancel)
	case o.ending == following:
		r.tell(t, report{})
	default:
		r.release(t)
	}
}

// returnUnsent hands back the prompts that a dying process has not been given.
func (r *runtimeActor) returnUnsent() {
	for t := range r.tasks {
		if t.prompt != nil && !t.answered && t.unsent() {
			r.giveBack(t)
		}
	}
}

func (r *runtimeActor) giveBack(t *task) {
	if r.pool == nil {
		r.answer(t, nil, r.endError())
	}
	r.release(t)
}

// answer settles what the caller gets. It goes out with the next report.
func (r *runtimeActor) answer(t *task, result *messages.Result, err error) {
	if t.answered {
		return
	}
	if err != nil && t.unsent() {
		result, err = nil, messages.NotSent(err)
	}
	t.answered, t.news = true, &messages.RunDone{Run: t.run, Result: result, Err: err}
	t.unwatch()
	if err != nil {
		r.endAsks(func(a *ask) bool { return a.root == t.session })
	}
}

// release ends a task. One that was not answered goes back to the Pool.
func (r *runtimeActor) release(t *task) {
	t.unwatch()
	delete(r.tasks, t)
	t.session.task = nil
	if t.oneShot() {
		r.forgetSession(t.session)
	}
	if t.prompt != nil {
		r.forget(t.prompt)
		r.ctx.Stop(t.actor)
	}
	news := report{over: true, past: t.past, open: t.session.open, resumable: r.can.Resume}
	if !t.unsent() {
		news.past = max(t.past, prompted)
	}
	if !t.answered {
		news.retry = r.endError()
	}
	r.tell(t, news)
}

func (r *runtimeActor) tell(t *task, news report) {
	news.job, news.answer, t.news = t.job, t.news, nil
	switch {
	case news.answer == nil && !news.over:
	case r.pool != nil:
		r.pool.post(news)
	case news.answer != nil:
		deliver(t.caller, news.answer)
	}
}
