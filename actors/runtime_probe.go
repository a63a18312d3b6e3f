package actors

import (
	"errors"
	"time"

	"github.com/troupe/troupe/messages"
)

// probeMethod is one that no runtime has. The error response proves life.
const probeMethod = "troupe/ping"

// A probe tells a frozen process from one that waits for its model.
type probe struct {
	heard   time.Time // the last frame, or the start of the work
	suspect bool      // a request has timed out since, taking its work with it
	asking  bool
	alarm   alarm
}

// watch starts to listen for silence, as work begins.
func (r *runtimeActor) watch() {
	if p := &r.probe; !p.alarm.isSet() && !p.asking {
		p.heard = time.Now()
		r.listen()
	}
}

func (r *runtimeActor) listen() {
	p := &r.probe
	if r.state != ready || len(r.tasks) == 0 && !p.suspect {
		return
	}
	if wait := r.cfg.ProbeAfter - time.Since(p.heard); wait > 0 {
		p.alarm.set(r.self, wait, r.listen)
		return
	}
	asked := time.Now()
	p.asking = true
	r.call(probeMethod, struct{}{}, r.cfg.ProbeTimeout, func(_ []byte, err error) {
		p.asking = false
		if _, silent := errors.AsType[*messages.RequestTimeoutError](err); silent && p.heard.Before(asked) && r.state == ready {
			r.stop(messages.ErrUnresponsive)
			return
		}
		r.listen()
	})
}
