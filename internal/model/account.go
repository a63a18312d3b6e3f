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
	limiter *limiter.Limiter
	reached atomic.Bool // a connection has been made

	mu       sync.Mutex
	traits   map[string]traits // by model
	refusal  *Error            // the latest 429 or 503
	refusing bool              // no call has been accepted since that
	stalled  time.Time         // the latest acceptance, or the first refusal after it

	// These belong to accounts.mu.
	users    int
	lastUsed time.Time
}

func (a *account) traitsOf(model string) traits {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.traits[model]
}

// learn changes what is known about model.
func (a *account) learn(model string, change func(*traits)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	known := a.traits[model]
	change(&known)
	a.traits[model] = known
}

func (a *account) noteAccepted() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refusing, a.stalled = false, time.Now()
}

func (a *account) noteRefused(refusal Error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.refusing {
		a.refusing, a.stalled = true, time.Now()
	}
	a.refusal = &refusal
}

// stall returns for how long the queue has not moved, and the latest refusal, if any.
func (a *account) stall() (time.Duration, *Error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(a.stalled), a.refusal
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

// open returns t's account, which the caller must release.
func (s *accounts) open(t *target) *account {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweep()
	a := s.byID[t.account]
	if a == nil {
		a = &account{limiter: limiter.New(t.account.limits), traits: map[string]traits{}}
		s.byID[t.account] = a
	}
	a.users++
	return a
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
