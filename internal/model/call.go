package model

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/wire"
)

const (
	maxFaults          = 5 // attempts that may end in a passing fault
	maxFaultsUnreached = 3 // the same, while the endpoint has never been reached
	firstBackoff       = 200 * time.Millisecond
	maxBackoff         = time.Minute // also for a Retry-After that comes with such a fault
	// minPatience keeps a tiny MaxWait from making a queued call spin.
	minPatience = 100 * time.Millisecond
)

// A request is the part of a call that depends on the server's API.
type request interface {
	// encode writes the body of the next attempt.
	encode(to *bytes.Buffer) error
	inputTokens() int
	newReader(Hooks) replyReader
	// review returns what is wrong with an attempt's outcome, in the light of what the server can be asked.
	review(context.Context, *attempt, *Reply, *failure) *failure
	// revise is told of each failed attempt, and may add to the failure. It reports whether the request has
	// changed so that a failure that would be final may be avoided.
	revise(*failure) bool
}

// A replyReader takes in the body of one attempt's response.
type replyReader interface {
	// read returns what was wrong with the body, or else the body's error.
	read(body io.Reader) (*failure, error)
	// progress returns the bytes of output so far, and whether the model has finished.
	progress() (size int, finished bool)
	usage() wire.Usage
	// reply returns what was read, if that is a whole answer.
	reply() (*Reply, *failure)
}

// A call is one request on its way through waits and attempts.
type call struct {
	client  *Client
	target  *target
	account *account
	model   *modelState
	report  *report
	hooks   Hooks
	request request
	ticket  limiter.Ticket

	failures   int           // of any kind
	faults     int           // the passing ones
	sentAt     time.Time     // of the latest attempt
	refusedAt  time.Time     // of the latest 429 or 503
	refusedFor time.Duration // see countRefusal
}

func (c *call) run(ctx context.Context) (*Reply, error) {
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
		if f.passedOn {
			return nil, &BrokenError{Cause: f.public(c.target), Faults: c.faults}
		}
		if announced = f.remedy == waitOut; !announced { // the limiter waits out a refusal
			c.sleep(ctx, delay)
		}
	}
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
	c.sentAt = time.Now()
	reply, f := a.run(ctx)
	if f != nil && ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	return reply, f, nil
}

// plan returns the delay before the attempt that follows f, or the error that ends the call.
func (c *call) plan(f *failure, delays backoff.BackOff) (time.Duration, error) {
	revised := c.request.revise(f)
	switch f.remedy {
	case waitOut:
		if c.countRefusal() >= c.target.maxWait {
			return 0, c.outOfPatience(*f.public(c.target))
		}
		return f.retryAfter, nil
	case retry:
		if c.faults++; c.faults < maxFaultsUnreached || c.faults < maxFaults && c.account.reached.Load() {
			return max(delays.NextBackOff(), min(f.retryAfter, maxBackoff)), nil
		}
	case giveUp:
		if revised {
			return 0, nil
		}
	}
	return 0, f.public(c.target)
}

// countRefusal returns for how long the server has refused this call, which it may do
// for ever while it accepts others. A long gap between two refusals counts only in
// part, since it may have been spent in a queue that moved. The attempt itself counts in full.
func (c *call) countRefusal() time.Duration {
	if !c.refusedAt.IsZero() {
		c.refusedFor += max(min(time.Since(c.refusedAt), c.target.maxWait/4+1), time.Since(c.sentAt))
	}
	c.refusedAt = time.Now()
	return c.refusedFor
}

// acquire waits for a permit, unless refusals hold the whole queue still for MaxWait.
func (c *call) acquire(ctx context.Context, announced bool) (*limiter.Permit, error) {
	ticket := c.ticket
	ticket.Tokens = c.request.inputTokens()
	if permit := c.model.limiter.TryAcquire(ticket.Tokens); permit != nil {
		return permit, nil
	}
	defer c.startWaiting(ctx)()
	ticket.OnWait = func(delay time.Duration) {
		if !announced {
			announced = true
			c.announce(ctx, Wait{}, delay)
		}
	}
	for {
		stalled, refusal := c.model.stall()
		patience := c.target.maxWait - min(stalled, time.Since(ticket.Since))
		if patience <= 0 {
			if refusal != nil && c.model.limiter.Throttling() {
				return nil, c.outOfPatience(*refusal)
			}
			patience = c.target.maxWait // only fixed limits hold it
		}
		// The ticket keeps its place, so nothing is lost by leaving the queue to look again.
		limited, cancel := context.WithTimeout(ctx, max(patience, minPatience))
		permit, err := c.model.limiter.Acquire(limited, ticket)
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
	refusal.StillRefused = true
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
