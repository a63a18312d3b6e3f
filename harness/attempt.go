package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

// agentTimeout bounds the context of Config.AgentFor.
const agentTimeout = 30 * time.Second

// newSubmittedHost returns nil if the Harness's runtime or store cannot hold submitted runs.
func (h *Harness) newSubmittedHost(cfg actors.Config) *submitted.Host {
	queue, ok := h.host.Store.(store.Queue)
	if !ok {
		return nil
	}
	opts := submitted.Options{Queue: queue, Attempt: h.attempt, Logger: cfg.Logger}
	if h.config.AgentFor != nil {
		opts.Capacity = cfg.Capacity()
	}
	return submitted.NewHost(opts)
}

// submittedRuns returns what serves submitted runs, or why nothing does.
func (r *runner) submittedRuns() (*submitted.Host, error) {
	switch h := r.local; {
	case h == nil:
		return nil, fmt.Errorf("%w: a cluster's client takes no submitted runs: use a Harness on a shared store", errors.ErrUnsupported)
	case !h.config.Launch.Hosted:
		return nil, fmt.Errorf("%w: only the bundled runtime takes submitted runs", errors.ErrUnsupported)
	case h.submitted == nil:
		return nil, fmt.Errorf("%w: submitted runs need a store.Queue, such as the state folder or Postgres, and %T is none", errors.ErrUnsupported, h.host.Store)
	default:
		return h.submitted, nil
	}
}

// attempt takes an attempt through the pool, like any run.
func (h *Harness) attempt(ctx context.Context, sessionID string, attempt *submitted.Attempt) error {
	job := attempt.Job
	if job == nil || attempt.Failure != nil { // it only brings the log up to date, so it needs no room, and is not counted as a run
		prompt := messages.Prompt{SessionID: sessionID, Agent: new(messages.Agent), Nested: true, WaitForRoom: true, Attempt: attempt}
		return BackendOf(h).run(ctx, &messages.Call{Request: messages.CallRequest{Prompt: prompt}}).Err
	}
	agent, err := h.agentFor(attempt.Serving, RunInfo{SessionID: sessionID, RunID: job.ID, Tenant: job.Tenant, Metadata: maps.Clone(job.Metadata)})
	if err != nil {
		return &submitted.AgentError{Cause: err}
	}
	opts := []RunOption{WithAgent(agent), WithBlocks(job.Content...), WithTenant(job.Tenant), WithoutHistory()}
	if job.Schema != nil {
		opts = append(opts, WithSchema(job.Schema))
	}
	o, err := newRunOptions(sessionID, "", opts)
	if err != nil {
		return err
	}
	o.Dir, o.TokenBudget, o.WaitForRoom, o.Attempt, o.runID = job.Dir, job.TokenBudget, true, attempt, job.ID
	_, err = h.call(ctx, o, new(o.CallRequest))
	return err
}

func (h *Harness) agentFor(ctx context.Context, run RunInfo) (agent Agent, err error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	err = guard.Call(func() (err error) {
		agent, err = h.config.AgentFor(ctx, run)
		return err
	})
	return agent, err
}
