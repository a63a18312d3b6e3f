package limiter_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/internal/model/limiter/limitertest"
	"github.com/troupe/troupe/internal/must"
)

const (
	parallel = 64
	maxWait  = 10 * time.Minute // after which the client fails a call
)

// A load is a batch of jobs, and the network and the model that serve it.
type load struct {
	jobs, steps int           // a job makes steps calls, one after another
	call        time.Duration // the mean: each call takes from half of it to one and a half
	roundTrip   time.Duration // the mean: each way varies by a fifth
	late200     bool          // the 200 comes with the first token, halfway through the call
	startWithin time.Duration // the first jobs start this far apart at most, as on a busy runtime
	seed        uint64
}

// rate is how many calls a second the load makes, if it has calls in flight at all times.
func (l load) rate(calls int) float64 { return float64(calls) / (l.call + l.roundTrip).Seconds() }

// An outcome is what the provider saw of a load.
type outcome struct {
	accepted        []time.Duration // when
	refused, failed int
}

func (o outcome) refusedShare() float64 {
	return float64(o.refused) / float64(o.refused+len(o.accepted))
}

// elapsed ends when the last call is accepted, since no limiter can shorten the rest.
func (o outcome) elapsed() time.Duration { return o.accepted[len(o.accepted)-1] }

// rate is how many calls a second were accepted between two times.
func (o outcome) rate(from, to time.Duration) float64 {
	first, _ := slices.BinarySearch(o.accepted, from)
	end, _ := slices.BinarySearch(o.accepted, to)
	return float64(end-first) / (to - from).Seconds()
}

type simulation struct {
	load
	limiter *limiter.Limiter
	began   time.Time

	mu       sync.Mutex
	provider limitertest.Provider
	serving  int
	started  int // jobs
	outcome
}

// simulate runs a load against a provider, in simulated time. No call may fail.
func simulate(t *testing.T, l load, p limitertest.Provider) outcome {
	s := &simulation{load: l, provider: p}
	synctest.Test(t, func(t *testing.T) {
		s.limiter, s.began = limiter.New(limiter.Limits{}), time.Now()
		var workers sync.WaitGroup
		for i := range uint64(parallel) {
			workers.Go(func() { s.work(t.Context(), rand.New(rand.NewPCG(l.seed, i))) })
		}
		workers.Wait()
	})
	must.Equal(t, s.failed, 0)
	return s.outcome
}

func (s *simulation) work(ctx context.Context, random *rand.Rand) {
	if s.startWithin > 0 {
		time.Sleep(vary(random, s.startWithin/2, 1))
	}
	for s.takeJob() {
		for step := range s.steps {
			// No two calls ask at the same instant, so the seed decides the order.
			time.Sleep(vary(random, 100*time.Microsecond, 1))
			s.callModel(ctx, random, limiter.Ticket{Begun: step > 0, Since: time.Now()})
		}
	}
}

func (s *simulation) takeJob() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started++
	return s.started <= s.jobs
}

func (s *simulation) callModel(ctx context.Context, random *rand.Rand, ticket limiter.Ticket) {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for {
		permit, err := s.limiter.Acquire(ctx, ticket)
		if err != nil {
			s.locked(func() { s.failed++ })
			return
		}
		time.Sleep(vary(random, s.roundTrip/2, 0.2))
		answer, back := s.arrive(), vary(random, s.roundTrip/2, 0.2)
		if answer.Status != 0 {
			time.Sleep(back)
			permit.Refused(answer.Status, answer.RetryAfter)
			continue
		}

		call, headers := vary(random, s.call, 0.5), back
		if s.late200 {
			headers += call / 2
		}
		time.AfterFunc(call, func() { s.locked(func() { s.serving-- }) })
		time.Sleep(headers)
		permit.Accepted()
		time.Sleep(back + call - headers)
		permit.Done(0)
		return
	}
}

func (s *simulation) arrive() limitertest.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := time.Since(s.began)
	answer := s.provider(at, s.serving)
	if answer.Status != 0 {
		s.refused++
	} else {
		s.serving++
		s.accepted = append(s.accepted, at)
	}
	return answer
}

func (s *simulation) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// vary returns a duration that is within a share of mean.
func vary(random *rand.Rand, mean time.Duration, share float64) time.Duration {
	return time.Duration(float64(mean) * (1 + share*(2*random.Float64()-1)))
}
