package storechaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A process is a host or a store's server.
type process interface {
	Kill() error
	Start() error
	Pause() error
	Resume() error
}

// beyondLease is longer than any store lets a silent host keep a lock.
const beyondLease = 6 * time.Second

type fault struct {
	name   string
	busy   *sync.Mutex  // a host has one fault at a time, and so has the server
	inject func() error // returns when the fault is over
}

// planFaults returns rounds that each have every kind of fault once, in a random order.
func (c *chaos) planFaults(rng *rand.Rand, rounds int) (faults []fault) {
	for range rounds {
		order := rng.Perm(len(c.hosts))
		x, y, z := c.hosts[order[0]], c.hosts[order[1]], c.hosts[order[2]]
		contested := session(rng.IntN(conversations))
		round := []fault{
			{"host killed", &x.busy, kill(x, 0)},
			{"host paused", &x.busy, pause(x, upTo(rng, beyondLease))},
			{"host paused and overtaken", &y.busy, func() error { return c.overtake(y, z, contested) }},
			{"host killed in a call", &z.busy, func() error { return c.killInCall(z, contested, paysItself) }},
			{"host killed in a subagent's call", &z.busy, func() error { return c.killInCall(z, contested, paysInBackground) }},
		}
		faults = append(faults, shuffled(rng, slices.Concat(round, c.killStore(rng), c.pauseStore()))...)
	}
	return faults
}

// killStore and pauseStore return no fault for a store that has no server.
func (c *chaos) killStore(rng *rand.Rand) []fault {
	if c.server == nil {
		return nil
	}
	return []fault{{"store killed", &c.serverBusy, kill(c.server, upTo(rng, 3*time.Second))}}
}

func (c *chaos) pauseStore() []fault {
	if c.server == nil {
		return nil
	}
	return []fault{{"store paused", &c.serverBusy, pause(c.server, beyondLease)}}
}

func upTo(rng *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(most)))
}

func shuffled(rng *rand.Rand, faults []fault) []fault {
	rng.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

func kill(p process, lasts time.Duration) func() error  { return interval(p.Kill, lasts, p.Start) }
func pause(p process, lasts time.Duration) func() error { return interval(p.Pause, lasts, p.Resume) }

func interval(begin func() error, lasts time.Duration, end func() error) func() error {
	return func() error {
		err := begin()
		time.Sleep(lasts)
		return errors.Join(err, end())
	}
}

// overtake pauses holder in the middle of a turn, until rival has answered one in the same
// conversation. Only fencing then keeps holder from writing, and from paying. A pause at a random time seldom tests that.
func (c *chaos) overtake(holder, rival *host, session string) error {
	c.overtaking.Lock() // two at once could wait for each other
	defer c.overtaking.Unlock()
	deadline := time.Now().Add(turnLimit)
	result := make(chan error, 1)
	var paused sync.Once
	duringModelCall := func(Request) {
		paused.Do(func() {
			err := holder.Pause()
			go func() { result <- errors.Join(err, c.insist(rival, session, deadline), holder.Resume()) }()
		})
	}
	for time.Now().Before(deadline) {
		if turn := c.record.take(holder, session, fixed(plan{work: paysItself, duringModelCall: duringModelCall})); len(turn.steps) > 0 {
			return <-result
		}
	}
	return fmt.Errorf("no turn of %s reached the model", session)
}

// killInCall kills h when a payment has been made, and its tool has yet to return.
func (c *chaos) killInCall(h *host, session string, w work) error {
	killed := make(chan error, 1)
	kill := sync.OnceFunc(func() { killed <- h.Kill() })
	for deadline := time.Now().Add(turnLimit); time.Now().Before(deadline); {
		if c.record.take(h, session, fixed(plan{work: w, duringPayment: kill})).Kind == hostKilled {
			return errors.Join(<-killed, h.Start())
		}
	}
	return fmt.Errorf("no turn of %s made a payment", session)
}

// insist takes turns until one is answered.
func (c *chaos) insist(h *host, session string, deadline time.Time) error {
	for {
		if turn := c.record.take(h, session, plainPlan); turn.answered() {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%s gets no answer: %s", session, turn.Error)
		}
	}
}
