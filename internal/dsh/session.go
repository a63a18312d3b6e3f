package dsh

import (
	"context"
	"fmt"
	"reflect"
	"sync"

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

	// mu guards the sandbox, which the Runtime closes if the process ends first.
	mu      sync.Mutex
	ended   bool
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

func (s *session) Open(ctx context.Context, run *driver.Run) (driver.Turn, error) {
	h := s.runtime.Host
	if err := s.check(run); err != nil {
		return nil, err
	}
	var opened struct {
		Resumed  bool   `json:"resumed"`
		Dir      string `json:"cwd"`
		HadAgent bool   `json:"hadAgent"`
	}
	params := openParams{
		SessionID: s.ID, Path: run.Dir, OneShot: messages.IsOneShot(s.ID),
		MustExist: run.MustResume || run.History == driver.HistoryAnswered,
	}
	if err := s.runtime.ask(ctx, "session/open", params, &opened); err != nil {
		if driver.IsRefusal(err) {
			err = fmt.Errorf("cannot open %s: %w: %w", s.ID, err, messages.ErrTryAgain)
		}
		return nil, err
	}
	if s.State = stock.Open; opened.Resumed {
		run.History = driver.HistoryAnswered
	}
	if opened.HadAgent && run.Agent == nil {
		return nil, host.NeedsAgent(s.ID)
	}
	if err := h.CheckDir(&run.Prompt, s.ID, opened.Dir); err != nil {
		return nil, err
	}
	agent := h.Agent(&run.Prompt)
	var policy any
	if run.Agent == nil || run.Agent.UsesWorkspace() || run.Agent.AgentsMD {
		var err error
		if policy, err = s.policy(agent.Sandbox, opened.Dir); err != nil {
			return nil, err
		}
	}
	return s.newTurn(run, agent, policy), nil
}

// check refuses a run before it can create or move the session.
func (s *session) check(run *driver.Run) error {
	h := s.runtime.Host
	if run.TokenBudget != nil && h.Provider != wire.HostedProvider {
		return driver.Unsupported("a token budget with the provider " + h.Provider + ", which makes its own calls")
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

// policy returns the session's sandbox as the plugin reads it. The session keeps its home and temporary folder while that stays the same.
func (s *session) policy(opts sandbox.Options, dir string) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		served := s.runtime.Conn.Context() // the process has exited, and its Runtime is about to say why
		<-served.Done()
		return nil, driver.Unsent(context.Cause(served))
	}
	if s.box == nil || s.boxDir != dir || !reflect.DeepEqual(s.boxOpts, opts) {
		if s.box != nil {
			s.box.Close()
		}
		s.box, s.boxDir, s.boxOpts = sandbox.New(opts, dir), dir, opts
	}
	policy, err := s.box.External()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return policy, nil
}

// end removes the session's home and temporary folder.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.box != nil {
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
