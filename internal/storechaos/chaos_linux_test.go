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
			model, dir := dshtest.Start(t), t.TempDir()
			address, server := s.start(t)
			c := &chaos{t: t, record: newRecord()}
			model.Handle(verb, c.record.serveModel)
			model.Handle(subagentVerb, serveSubagent)
			bank := httptest.NewServer(http.HandlerFunc(c.record.serveBank))
			t.Cleanup(bank.Close)

			c.startHosts(dir, hostSettings{Store: address, Model: model.URL, Bank: bank.URL})
			c.raceThroughFaults(server)
			c.answerEverywhere()
			for _, h := range c.hosts {
				if err := h.stop(); err != nil {
					t.Errorf("a host did not end well: %v", err)
				}
			}
			t.Log("turns", c.record.kinds, "payments", len(c.record.ledger))

			stored := useStore(t, address)
			for i := range conversations {
				reply, err := sessionlog.Serve(t.Context(), stored, messages.Prompt{SessionID: session(i)}, messages.StoreRequest{Op: messages.OpHistory})
				if err != nil {
					t.Errorf("%s: %v", session(i), err)
				}
				c.record.check(t, session(i), reply.History)
			}
			must.True(t, len(c.record.ledger) > 0, "some turns made payments")
		})
	}
}

func session(i int) string { return fmt.Sprint("chat-", i%conversations) }

type chaos struct {
	t      *testing.T
	hosts  []*host
	record *record

	overtaking sync.Mutex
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

// raceThroughFaults takes turns until enough are answered and every fault is over.
// Faults are spaced by answers and not by time, so that a slow machine has as many.
func (c *chaos) raceThroughFaults(server process) {
	sessions := make(chan string)
	var callers sync.WaitGroup
	for _, h := range c.hosts {
		for range callersPerHost {
			callers.Go(func() {
				for session := range sessions {
					c.record.take(h, session, randomPlan)
				}
			})
		}
	}
	over := make(chan struct{})
	go func() {
		defer close(over)
		c.injectFaults(server)
	}()

	rng := rand.New(rand.NewPCG(*seed, 0))
	for n := 0; ; n++ {
		select {
		case sessions <- session(n/2 + rng.IntN(6)): // only a few are in use at a time, so that turns race
		case <-over:
			close(sessions)
			callers.Wait()
			return
		}
	}
}

func (c *chaos) injectFaults(server process) {
	planned := c.planFaults(rand.New(rand.NewPCG(*seed, 1)), 1+*turns/turnsPerRound, server)
	var faults sync.WaitGroup
	defer faults.Wait()
	for i, f := range planned {
		answers := *turns * (i + 1) / (len(planned) + 1)
		if !c.record.await(answers) {
			return
		}
		f.busy.Lock()
		c.t.Logf("after %d answers: %s", answers, f.name)
		faults.Go(func() {
			defer f.busy.Unlock()
			if err := f.inject(); err != nil {
				c.t.Errorf("%s: %v", f.name, err)
			}
		})
	}
	c.record.await(*turns)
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
