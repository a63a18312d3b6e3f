package model

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/messages"
)

const (
	maxFaults          = 5 // attempts that may end in a passing fault
	maxFaultsUnreached = 3 // the same, while the endpoint has never been reached
	firstBackoff       = 200 * time.Millisecond
	maxBackoff         = time.Minute // also for a Retry-After that comes with such a fault
	// minPatience keeps a tiny MaxWait from making a queued call spin.
	minPatience = 100 * time.Millisecond
)

// A call is one Request on its way through waits and attempts.
type call struct {
	client  *Client
	target  *target
	account *account
	report  *report
	hooks   Hooks
	draft   *draft
	since   time.Time

	failures   int           // of any kind
	faults     int           // the passing ones
	refusedAt  time.Time     // of the latest 429 or 503
	refusedFor time.Duration // see countRefusal
}

func (c *call) run(ctx context.Context) (*Reply, error) {
	if err := c.checkSize(); err != nil {
		return nil, err
	}
	if err := c.mayGoOn(ctx); err != nil {
		return nil, err
	}
	delays := backoff.ExponentialBackOff{InitialInterval: firstBackoff, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: maxBackoff}
	for announced := false; ; {
		reply, f, err := c.try(ctx, announced)
		if f == nil {
			return reply, err
		}
		c.failures++
		delay, err := c.plan(f, &delays)
		if err != nil {
			return nil, err
		}
		if err := c.mayGoOn(ctx); err != nil {
			return nil, err
		}
		c.client.retries.Add(1)
		c.announce(ctx, Wait{Failure: f.public(c.target), Usage: f.usage}, delay)
		if announced = f.remedy == waitOut; !announced { // the limiter waits out a refusal
			c.sleep(ctx, delay)
		}
	}
}

// checkSize spares the upload of a request that cannot possibly fit.
func (c *call) checkSize() error {
	d := c.draft
	for d.inputTokens()/farTooLarge > d.window {
		if !d.isSummary() || !d.shorten(d.inputTokens()) {
			return &Error{
				Code: messages.CodeContextOverflow, ContextWindow: d.window,
				Message: fmt.Sprintf("the input has about %d tokens, and the context window %d", d.inputTokens(), d.window),
			}
		}
	}
	return nil
}

func (c *call) mayGoOn(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.hooks.Allow()
}

// try waits for the limiter, and makes one attempt. An error ends the call.
// announced means that the caller has been told of this wait.
func (c *call) try(ctx context.Context, announced bool) (*Reply, *failure, error) {
	permit, err := c.acquire(ctx, announced)
	if err != nil {
		return nil, nil, err
	}
	a := attempt{call: c, permit: permit}
	defer func() { permit.Done(a.usage.Total()) }()
	if err := c.mayGoOn(ctx); err != nil {
		return nil, nil, err
	}
	reply, f := a.run(ctx)
	if f != nil && ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	return reply, f, nil
}

// plan returns the delay before the attempt that follows f, or the error that ends the call.
func (c *call) plan(f *failure, delays backoff.BackOff) (time.Duration, error) {
	if f.ContextWindow > 0 || f.replyCap > 0 {
		c.account.learn(c.draft.request.Model, func(t *traits) {
			t.window, t.replyCap = smallestKnown(t.window, f.ContextWindow), smallestKnown(t.replyCap, f.replyCap)
		})
	}
	switch f.remedy {
	case waitOut:
		if c.countRefusal() >= c.target.maxWait {
			return 0, c.outOfPatience(*f.public(c.target))
		}
		return f.retryAfter, nil
	case retry:
		if f.Code == messages.CodeEmpty && c.draft.isSummary() {
			c.draft.insistOnText()
		}
		if c.faults++; c.faults < maxFaultsUnreached || c.faults < maxFaults && c.account.reached.Load() {
			return max(delays.NextBackOff(), min(f.retryAfter, maxBackoff)), nil
		}
	case giveUp:
		if c.draft.revise(f) {
			return 0, nil
		}
	}
	return 0, f.public(c.target)
}

// countRefusal returns for how long the server has refused this call, which it may do
// for ever while it accepts others. A long gap between two refusals counts only in
// part, since it may have been spent in a queue that moved.
func (c *call) countRefusal() time.Duration {
	if !c.refusedAt.IsZero() {
		c.refusedFor += min(time.Since(c.refusedAt), c.target.maxWait/4+1)
	}
	c.refusedAt = time.Now()
	return c.refusedFor
}

// acquire waits for a permit, unless refusals hold the whole queue still for MaxWait.
func (c *call) acquire(ctx context.Context, announced bool) (*limiter.Permit, error) {
	defer c.startWaiting(ctx)()
	ticket := limiter.Ticket{Tenant: c.draft.request.Tenant, Begun: c.draft.request.Begun, Since: c.since, Tokens: c.draft.inputTokens()}
	ticket.OnWait = func(delay time.Duration) {
		if !announced {
			announced = true
			c.announce(ctx, Wait{}, delay)
		}
	}
	for {
		stalled, refusal := c.account.stall()
		patience := c.target.maxWait - min(stalled, time.Since(c.since))
		if patience <= 0 {
			if refusal != nil && c.account.limiter.Throttling() {
				return nil, c.outOfPatience(*refusal)
			}
			patience = c.target.maxWait // only fixed limits hold it
		}
		// The ticket keeps its place, so nothing is lost by leaving the queue to look again.
		limited, cancel := context.WithTimeout(ctx, max(patience, minPatience))
		permit, err := c.account.limiter.Acquire(limited, ticket)
		cancel()
		if err == nil {
			return permit, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func (c *call) outOfPatience(refusal Error) *Error {
	refusal.Message = fmt.Sprintf("still refused after %v: %s", c.target.maxWait, refusal.Message)
	return &refusal
}

func (c *call) announce(ctx context.Context, wait Wait, delay time.Duration) {
	wait.Attempt, wait.DelayMS = c.failures, delay.Milliseconds()
	c.report.waits(ctx, wait)
	c.hooks.Wait(wait)
}

func (c *call) sleep(ctx context.Context, delay time.Duration) {
	defer c.startWaiting(ctx)()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}

// startWaiting counts the call as waiting, until stop is called.
func (c *call) startWaiting(ctx context.Context) (stop func()) {
	began := time.Now()
	c.client.waiting.Add(1)
	c.report.addWaiting(ctx, 1)
	return func() {
		c.client.waiting.Add(-1)
		c.report.addWaiting(ctx, -1)
		c.report.waited += time.Since(began)
	}
}
