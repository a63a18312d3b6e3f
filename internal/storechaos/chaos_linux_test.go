package storechaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
)

var (
	turns = flag.Int("turns", 200, "how many turns each store must answer during the faults")
	seed  = flag.Uint64("seed", 1, "the seed for faults, conversations and turns")
)

const (
	conversations  = 100
	callersPerHost = 4
	turnsPerRound  = 500 // of faults
)

func TestChaos(t *testing.T) {
	for _, s := range stores {
		t.Run(s.name, func(t *testing.T) {
			c := newChaos(t, s.start, false)
			faults := c.planFaults(rand.New(rand.NewPCG(*seed, 1)), 1+*turns/turnsPerRound)
			c.raceThrough(faults, *turns, callersPerHost*len(c.hosts), func(caller, n int, rng *rand.Rand) {
				// Only a few conversations are in use at a time, so that turns race.
				c.record.take(c.hosts[caller%len(c.hosts)], session(n/2+rng.IntN(6)), randomPlan)
			})
			c.answerEverywhere()
			c.stopAndCheck()
		})
	}
}

func session(i int) string { return fmt.Sprint("chat-", i%conversations) }

type chaos struct {
	t      *testing.T
	store  string  // its address
	server process // the store's, or nil
	hosts  []*host
	record *record

	serverBusy, overtaking sync.Mutex
}

// newChaos starts a store, a model, a bank and the hosts.
func newChaos(t *testing.T, startStore func(testing.TB) (string, process), takesRuns bool) *chaos {
	model, dir := dshtest.Start(t), t.TempDir()
	c := &chaos{t: t, record: newRecord()}
	c.store, c.server = startStore(t)
	model.Handle(verb, c.record.serveModel)
	model.Handle(subagentVerb, serveSubagent)
	bank := httptest.NewServer(http.HandlerFunc(c.record.serveBank))
	t.Cleanup(bank.Close)
	c.startHosts(dir, hostSettings{Store: c.store, Model: model.URL, Bank: bank.URL, TakesRuns: takesRuns})
	return c
}

// stopAndCheck stops the hosts, and compares the record with what they have stored.
func (c *chaos) stopAndCheck() {
	for _, h := range c.hosts {
		if err := h.stop(); err != nil {
			c.t.Errorf("a host did not end well: %v", err)
		}
	}
	c.t.Log("turns", c.record.kinds, "payments", len(c.record.ledger))

	stored := useStore(c.t, c.store)
	for session := range c.record.bySession {
		reply, err := sessionlog.Serve(c.t.Context(), stored, messages.Prompt{SessionID: session}, messages.StoreRequest{Op: messages.OpHistory})
		if err != nil {
			c.t.Errorf("%s: %v", session, err)
		}
		c.record.check(c.t, session, reply.History)
	}
	must.True(c.t, len(c.record.ledger) > 0, "some turns made payments")
}

// startHosts starts three hosts that share only the store and the workspace.
func (c *chaos) startHosts(dir string, settings hostSettings) {
	settings.Workspace = filepath.Join(dir, "workspace")
	must.OK(c.t, os.Mkdir(settings.Workspace, 0o700))
	var starting sync.WaitGroup
	for i := range 3 {
		settings.StateDir = filepath.Join(dir, fmt.Sprint("state-", i))
		h := newHost(settings)
		c.hosts = append(c.hosts, h)
		c.t.Cleanup(func() { _ = h.child.Kill() }) // in case the test ends early
		starting.Go(func() {
			if err := h.Start(); err != nil {
				c.t.Errorf("starting a host: %v", err)
			}
		})
	}
	if starting.Wait(); c.t.Failed() {
		c.t.FailNow()
	}
}

// raceThrough has the callers take turns, numbered from 0, until there are that many answers and every fault is over.
// Faults are spaced by turns and not by time, so that a slow machine has as many.
func (c *chaos) raceThrough(faults []fault, answers, callers int, take func(caller, n int, rng *rand.Rand)) {
	var working sync.WaitGroup
	defer working.Wait()
	turns, n := make(chan int), 0
	defer close(turns)
	for caller := range callers {
		working.Go(func() {
			for n := range turns {
				take(caller, n, rand.New(rand.NewPCG(^*seed, uint64(n))))
			}
		})
	}
	// raceTo starts at least a turn for each caller, so that the hosts are busy when it returns.
	raceTo := func(goal int) bool {
		for least := n + callers; ; n++ {
			answered, allExpected := c.record.tally()
			if !allExpected || answered >= goal && n >= least {
				return allExpected
			}
			turns <- n
		}
	}
	for i, f := range faults {
		f.busy.Lock()
		if !raceTo(answers * (i + 1) / (len(faults) + 1)) {
			return
		}
		c.t.Logf("after %d turns: %s", n, f.name)
		working.Go(func() {
			defer f.busy.Unlock()
			if err := f.inject(); err != nil {
				c.t.Errorf("%s: %v", f.name, err)
			}
		})
	}
	raceTo(answers)
}

// answerEverywhere checks that every conversation and every host still works.
func (c *chaos) answerEverywhere() {
	var callers sync.WaitGroup
	for first, h := range c.hosts {
		callers.Go(func() {
			for i := first; i < conversations; i += len(c.hosts) {
				reply := c.record.take(h, session(i), plainPlan)
				if reply.Kind == "try_again" { // the host may still have been reconnecting
					reply = c.record.take(h, session(i), plainPlan)
				}
				if !reply.answered() {
					c.t.Errorf("%s fails after the faults: %s", session(i), reply.Error)
					return
				}
			}
		})
	}
	callers.Wait()
}
