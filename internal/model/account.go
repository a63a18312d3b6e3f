package model

import (
	"crypto/sha256"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/model/limiter"
)

// forgetAfter is how long an unused account is remembered.
const forgetAfter = time.Hour

// An account is what the calls with one base URL and key share.
type account struct {
	limits   *limiter.Limiter // whose siblings pace the models
	reached  atomic.Bool      // a connection has been made
	answered atomic.Bool      // a whole reply has come, so the URL is right

	// These belong to accounts.mu.
	models   map[string]*modelState
	users    int
	lastUsed time.Time
}

// A modelState is what an account's calls of one model share. Providers limit each model on its own, and one may be down while another is well.
type modelState struct {
	limiter *limiter.Limiter
	asking  chan struct{} // holds a value while a call asks the server about the model

	mu       sync.Mutex
	traits   traits
	refusal  *Error    // the latest 429 or 503
	refusing bool      // no call has been accepted since that
	stalled  time.Time // the latest acceptance, or the first refusal after it
}

func (m *modelState) known() traits {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.traits
}

func (m *modelState) learn(change func(*traits)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.traits)
}

func (m *modelState) noteAccepted() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refusing, m.stalled = false, time.Now()
}

func (m *modelState) noteRefused(refusal Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.refusing {
		m.refusing, m.stalled = true, time.Now()
	}
	m.refusal = &refusal
}

// stall returns for how long the queue has not moved, and the latest refusal, if any.
func (m *modelState) stall() (time.Duration, *Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.stalled), m.refusal
}

// An accountID includes the fixed limits, since a limiter has one set of them, and
// an Endpoint's must never be ignored.
type accountID struct {
	digest [sha256.Size]byte // of the URL and the key
	limits limiter.Limits
}

// accounts holds the accounts that are in use, or were lately.
type accounts struct {
	mu    sync.Mutex
	byID  map[accountID]*account
	swept time.Time
}

// open returns t's account, which the caller must release, and its state of a model.
func (s *accounts) open(t *target, model string) (*account, *modelState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweep()
	a := s.byID[t.account]
	if a == nil {
		a = &account{limits: limiter.New(t.account.limits), models: map[string]*modelState{}}
		s.byID[t.account] = a
	}
	if a.models[model] == nil {
		a.models[model] = &modelState{limiter: a.limits.Sibling(), asking: make(chan struct{}, 1)}
	}
	a.users++
	return a, a.models[model]
}

func (s *accounts) release(a *account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.users--
	a.lastUsed = time.Now()
}

// sweep forgets unused accounts. Calls do it in passing, so an idle Client needs no timer.
func (s *accounts) sweep() {
	if time.Since(s.swept) < forgetAfter/10 {
		return
	}
	s.swept = time.Now()
	maps.DeleteFunc(s.byID, func(_ accountID, a *account) bool {
		return a.users == 0 && time.Since(a.lastUsed) > forgetAfter
	})
}
