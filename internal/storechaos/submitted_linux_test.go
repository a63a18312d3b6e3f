package storechaos

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"
)

var runs = flag.Int("runs", 500, "how many submitted runs each store must finish during the faults")

const (
	submitters          = 60
	runsPerConversation = 3
	runsPerRound        = 600 // of faults
	// Only one round in so many has the slow faults: those of the store, and those that wait for a takeover.
	slowRoundEvery = 8
)

// queues are the stores that take submitted runs.
var queues = stores[:2]

func TestSubmittedRuns(t *testing.T) {
	for _, s := range queues {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel() // most of the short form is waiting for leases
			c := newChaos(t, s.start, true)
			faults := c.planRunFaults(rand.New(rand.NewPCG(*seed, 1)), 1+*runs/runsPerRound)
			c.raceThrough(faults, *runs, submitters, func(_, n int, rng *rand.Rand) {
				c.follow(c.anyHost(rng), fmt.Sprint("chat-", n/runsPerConversation), randomRun(rng), rng)
			})
			c.compareOutcomes()
			c.stopAndCheck()
			c.record.summarize(t, faults)
		})
	}
}

// planRunFaults returns rounds that each have six kills and pauses of hosts, and a shutdown, in a random order.
func (c *chaos) planRunFaults(rng *rand.Rand, rounds int) (faults []fault) {
	for i := range rounds {
		order := rng.Perm(len(c.hosts))
		x, y, z := c.hosts[order[0]], c.hosts[order[1]], c.hosts[order[2]]
		round := []fault{
			{"host paused", &y.busy, pause(y, upTo(rng, time.Second))},
			{"host killed", &y.busy, kill(y, 0)},
			{"host killed", &z.busy, kill(z, 0)},
			{"host shut down", &z.busy, z.deploy},
		}
		if i%slowRoundEvery == 0 {
			paying := func() work { return paysItself + work(rng.IntN(int(kindsOfWork-paysItself))) }
			round = append(round,
				fault{"host paused and overtaken", &x.busy, c.overtakeRun(x, y)},
				fault{"host killed in a call", &y.busy, c.killInRun(y, plan{work: paying()})},
				fault{"host killed in an idempotent call", &z.busy, c.killInRun(z, plan{work: paying(), terms: terms{Idempotent: true}})})
			round = append(round, c.killStore(rng)...)
		} else {
			round = append(round,
				fault{"host paused beyond its lease", &x.busy, pause(x, beyondLease+time.Second)},
				fault{"host killed", &y.busy, kill(y, 0)},
				fault{"host killed", &z.busy, kill(z, 0)})
		}
		if i%slowRoundEvery == slowRoundEvery/2 {
			round = append(round, c.pauseStore()...)
		}
		faults = append(faults, shuffled(rng, round)...)
	}
	return faults
}

// overtakeRun pauses holder as it is about to be told to pay, until rival has the run's outcome.
func (c *chaos) overtakeRun(holder, rival *host) func() error {
	return func() (err error) {
		c.overtaking.Lock() // two at once could wait for each other
		defer c.overtaking.Unlock()
		var once sync.Once
		var paused sync.WaitGroup
		c.followAlone(holder, plan{work: paysItself, duringModelCall: func(run Request) {
			once.Do(func() {
				err = holder.Pause()
				paused.Go(func() {
					reply := rival.call("Wait", run)
					for isTransient(reply) { // ask would go on to holder
						reply = rival.call("Wait", run)
					}
					if reply.Kind != "ok" {
						err = fmt.Errorf("%s gets no answer: %s", run.Session, reply.Error)
					}
					err = errors.Join(err, holder.Resume())
				})
			})
		}})
		once.Do(func() { err = errors.New("the run did not reach the model") })
		paused.Wait()
		return err
	}
}

// killInRun kills h when a run has made a payment there, and its tool has yet to return.
func (c *chaos) killInRun(h *host, p plan) func() error {
	return func() error {
		for range 10 { // another host may be first to take the run
			killOnce := sync.OnceValue(kill(h, 0))
			p.duringPayment = func() { _ = killOnce() }
			run := c.followAlone(h, p)
			if err := killOnce(); err != nil || c.record.wasCut(&run) {
				return err
			}
		}
		return errors.New("no run shows that its call was cut off")
	}
}

func randomRun(rng *rand.Rand) plan {
	p := plan{work: work(rng.IntN(int(kindsOfWork))), terms: terms{Idempotent: rng.IntN(2) == 0}}
	if p.work != onlyAnswers && rng.IntN(4) == 0 {
		p.terms.NeedsApproval, p.terms.Refused = true, rng.IntN(4) == 0
	}
	return p
}

// anyHost avoids paused hosts, as a load balancer would. Otherwise all callers would soon wait for one.
func (c *chaos) anyHost(rng *rand.Rand) (h *host) {
	for _, i := range rng.Perm(len(c.hosts)) {
		if h = c.hosts[i]; !h.paused.Load() {
			break
		}
	}
	return h
}

// follow submits a run to h, decides what it asks, and waits for its end.
func (c *chaos) follow(h *host, session string, p plan, rng *rand.Rand) turn {
	p.submitted = true
	t := c.record.begin(session, fixed(p))
	reply := c.askAtTimesTwice(h, "Submit", t.Request, rng)
	stored := time.Now()
	if reply.Kind == "ok" {
		reply = c.ask(h, "Wait", t.Request)
	}
	for len(reply.Approvals) > 0 {
		approval, decision := reply.Approvals[rng.IntN(len(reply.Approvals))], t.Request
		if !c.record.noteDecision(t, approval) {
			break
		}
		h, decision.CallID = c.anyHost(rng), approval.CallID
		if reply = c.askAtTimesTwice(h, "Decide", decision, rng); reply.Kind == "ok" {
			reply = c.ask(h, "Wait", t.Request)
		}
	}
	if rng.IntN(8) == 0 {
		if late := c.ask(c.anyHost(rng), "Submit", t.Request); late.Kind != "ok" {
			reply = late
		}
	}
	return c.record.end(t, reply, stored)
}

// followAlone is follow in a new conversation.
func (c *chaos) followAlone(h *host, p plan) turn {
	return c.follow(h, fmt.Sprint("alone-", rand.Uint64()), p, rand.New(rand.NewPCG(*seed, 0)))
}

// askAtTimesTwice sends one request in four to a second host at the same time. It returns an error if either does.
func (c *chaos) askAtTimesTwice(h *host, method string, request Request, rng *rand.Rand) Reply {
	if rng.IntN(4) > 0 {
		return c.ask(h, method, request)
	}
	other, second := c.anyHost(rng), make(chan Reply)
	go func() { second <- c.ask(other, method, request) }()
	first, reply := c.ask(h, method, request), <-second
	if first.Kind != "ok" {
		return first
	}
	return reply
}

// ask repeats a request on other hosts, for as long as a fault explains its failure.
func (c *chaos) ask(h *host, method string, request Request) Reply {
	for deadline := time.Now().Add(turnLimit); ; h = c.hosts[(slices.Index(c.hosts, h)+1)%len(c.hosts)] {
		if reply := h.call(method, request); !isTransient(reply) || time.Now().After(deadline) {
			return reply
		}
	}
}

func isTransient(reply Reply) bool {
	return slices.Contains([]string{hostKilled, "closed", "try_again"}, reply.Kind)
}

// compareOutcomes checks that every host gives each run's outcome as its caller got it.
func (c *chaos) compareOutcomes() {
	if c.record.kinds["ok"] < len(c.record.turns) {
		return // a run that is stuck would hold this up, and stopAndCheck names it
	}
	var asking sync.WaitGroup
	for _, h := range c.hosts {
		asking.Go(func() {
			for _, t := range c.record.turns {
				if got := c.ask(h, "Wait", t.Request); got.Kind != t.Kind || got.Answer != t.Answer || got.Usage != t.Usage {
					c.t.Errorf("%q of %s gave %+v, and now gives %+v", t.Prompt, t.Session, t.Reply, got)
				}
			}
		})
	}
	asking.Wait()
}
