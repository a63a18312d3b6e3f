package actors

import (
	"errors"
	"time"

	"github.com/troupe/troupe/messages"
)

// probeMethod is one that no runtime has. The error response shows that the process is alive.
const probeMethod = "troupe/ping"

type (
	probeDue      struct{}
	probeAnswered struct{ err error }
)

// A probe tells a frozen process from one that is waiting for its model. Once
// started, it runs until next finds the process without work.
type probe struct {
	on    bool
	heard time.Time // when the last frame came, or the probe was started
	asked time.Time
}

func (p *probe) isOff() bool { return !p.on }

func (p *probe) start() { p.on, p.heard = true, time.Now() }

func (p *probe) hear(frames int) {
	if frames > 0 {
		p.heard = time.Now()
	}
}

// next returns how long to wait before calling it again, or else whether to send
// probeMethod now. It returns neither if the process has no work.
func (p *probe) next(busy bool, after time.Duration) (wait time.Duration, ask bool) {
	p.on = busy
	if !busy {
		return 0, false
	}
	if wait = after - time.Since(p.heard); wait > 0 {
		return wait, false
	}
	p.asked = time.Now()
	return 0, true
}

// frozen reports whether the process has sent nothing at all since it was asked.
func (p *probe) frozen(answer probeAnswered) bool {
	_, timedOut := errors.AsType[*messages.RequestTimeoutError](answer.err)
	return timedOut && p.heard.Before(p.asked)
}

// checkLiveness carries out the probe's next step.
func (r *runtimeActor) checkLiveness() {
	if r.state != stateReady {
		return
	}
	// A request that timed out took its run with it, but the process may still be frozen.
	busy := len(r.router.runs) > 0 || r.link.rpc.timedOutSince(r.probe.heard)
	switch wait, ask := r.probe.next(busy, r.cfg.ProbeAfter); {
	case ask:
		self := r.self
		r.link.rpc.start(r.life, probeMethod, struct{}{}, r.cfg.ProbeTimeout, func(_ []byte, err error) { self.post(probeAnswered{err}) })
	case wait > 0:
		r.startTimer(probeDue{}, wait)
	}
}
