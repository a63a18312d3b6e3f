package dsh

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A session is a [driver.Session].
type session struct {
	stock.Session
	runtime *Runtime
	turn    atomic.Pointer[turn] // nil between runs

	// mu guards the sandbox, which the Runtime closes if the process ends first.
	mu      sync.Mutex
	box     *sandbox.Sandbox
	boxDir  string
	boxOpts sandbox.Options
}

type openParams struct {
	SessionID string `json:"sessionId"`
	Path      string `json:"path,omitempty"`
	MustExist bool   `json:"mustExist,omitempty"`
	OneShot   bool   `json:"oneShot,omitempty"`
}

type openResult struct {
	Resumed  bool   `json:"resumed"`
	Dir      string `json:"cwd"`
	HadAgent bool   `json:"hadAgent"`
}

func (s *session) Open(ctx context.Context, run *driver.Run) (driver.Turn, error) {
	h := s.runtime.Host
	if err := s.check(run); err != nil {
		return nil, err
	}
	// A cancel ends the session's shell. Unless the session is closed, dsh then drops its next command.
	if s.State == stock.Cancelled {
		if err := s.Session.Close(ctx); err != nil {
			return nil, err
		}
	}
	opened, err := s.open(ctx, run)
	if err != nil {
		return nil, err
	}
	if opened.HadAgent && run.Agent == nil {
		return nil, host.NeedsAgent(s.ID)
	}
	// dsh needs its folder at every step, whichever tools the agent has.
	if err := h.CheckDir(&messages.Prompt{Remote: run.Remote}, s.ID, opened.Dir); err != nil {
		return nil, err
	}
	if err := h.Place(run, opened.Dir); err != nil {
		return nil, err
	}
	agent := h.Agent(&run.Prompt)
	if s.hasOtherSandbox(agent.Sandbox, opened.Dir) { // its shell would live on under the old policy
		if err := s.Session.Close(ctx); err != nil {
			return nil, err
		}
		if _, err := s.open(ctx, run); err != nil {
			return nil, err
		}
	}
	policy, err := s.policy(agent.Sandbox, opened.Dir)
	if err != nil {
		return nil, err
	}
	return s.newTurn(run, agent, policy), nil
}

// open has the plugin create, resume or move the session. It does nothing to one that is open and in place.
func (s *session) open(ctx context.Context, run *driver.Run) (opened openResult, err error) {
	params := openParams{
		SessionID: s.ID, Path: run.Dir, OneShot: messages.IsOneShot(s.ID),
		MustExist: run.MustResume || run.History == driver.HistoryAnswered,
	}
	if err := s.runtime.ask(ctx, "session/open", params, &opened); err != nil {
		if driver.IsRefusal(err) {
			err = fmt.Errorf("cannot open %s: %w: %w", s.ID, err, messages.ErrTryAgain)
		}
		return opened, err
	}
	if s.State = stock.Open; opened.Resumed {
		run.History = driver.HistoryAnswered
	}
	return opened, nil
}

// check refuses a run before it can create or move the session.
func (s *session) check(run *driver.Run) error {
	h := s.runtime.Host
	if run.TokenBudget != nil && h.Provider != wire.HostedProvider {
		return driver.Unsupported("a token budget with the provider " + h.Provider + ", which makes its own calls")
	}
	if run.Agent != nil && run.Agent.Endpoint.ContextWindow != 0 {
		return host.ErrContextWindowOnDsh
	}
	if err := h.CheckAgent(&run.Prompt, sandbox.CheckExternal); err != nil {
		return err
	}
	if run.Dir != "" {
		if err := h.CheckDir(&run.Prompt, s.ID, run.Dir); err != nil {
			return err
		}
	}
	return run.Context.Err()
}

func (s *session) hasOtherSandbox(opts sandbox.Options, dir string) bool {
	return s.box != nil && (s.boxDir != dir || !reflect.DeepEqual(s.boxOpts, opts))
}

// policy returns the session's sandbox as the plugin reads it. The session keeps its home and temporary folder while that stays the same.
func (s *session) policy(opts sandbox.Options, dir string) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.runtime.track(s) {
		served := s.runtime.Conn.Context() // the process has exited, and its Runtime is about to say why
		<-served.Done()
		return nil, driver.Unsent(context.Cause(served))
	}
	if s.box == nil || s.hasOtherSandbox(opts, dir) {
		if s.box != nil {
			s.box.Close()
		}
		s.box, s.boxDir, s.boxOpts = sandbox.New(opts, dir), dir, opts
	}
	policy, err := s.box.External(s.runtime.Host.Launch.StateDir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return policy, s.runtime.checkCode(s.box)
}

// closeSandbox removes the session's home and temporary folder.
func (s *session) closeSandbox() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.box != nil {
		s.box.Close()
	}
}

func (s *session) Close(ctx context.Context) error {
	err := s.Session.Close(ctx)
	if err == nil || messages.IsOneShot(s.ID) {
		s.runtime.forget(s)
	}
	return err
}
