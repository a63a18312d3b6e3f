package actors

import (
	"sync"
	"time"
)

const countdownParts = 4

// A countdown is a timer that a pause of the host cannot use up. When a host
// wakes from SIGSTOP or a VM migration, an ordinary timer fires before the
// answers that arrived meanwhile have been read. A countdown waits in parts, one
// after another, so a pause of any length costs it only one part.
type countdown struct {
	part time.Duration
	then func()

	mu        sync.Mutex
	timer     *time.Timer // nil once stopped
	done      int         // parts that have passed
	partStart time.Time
}

// startCountdown calls then, on a goroutine of its own, after d.
func startCountdown(d time.Duration, then func()) *countdown {
	c := &countdown{part: d / countdownParts, then: then, partStart: time.Now()}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = time.AfterFunc(c.part, func() {
		if c.endPart() {
			c.then()
		}
	})
	return c
}

// endPart reports whether the countdown is over, and otherwise starts the next part.
func (c *countdown) endPart() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer == nil {
		return false
	}
	c.done++
	// If the pause fell in the last part, one extra part gives the time to read.
	paused := time.Since(c.partStart) > 2*c.part
	if c.done > countdownParts || c.done == countdownParts && !paused {
		return true
	}
	c.partStart = time.Now()
	c.timer.Reset(c.part)
	return false
}

// stop ends the countdown. If it has just finished, its function may still be called.
func (c *countdown) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}
