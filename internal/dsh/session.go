package dsh

import (
	"cmp"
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
	output  string               // of the latest run's sandbox, which no other has

	// mu guards the sandbox, which the Runtime closes if the process ends first.
	mu      sync.Mutex
	box     *sandbox.Sandbox
	boxDir  string
	boxOpts sandbox.Options
}

type openParams struct {
	SessionID string       `json:"sessionId"`
	Dir       string       `json:"cwd"` // for a new session
	Call      callSettings `json:"agentOptions"`
	MustExist bool         `json:"mustExist,omitempty"`
	OneShot   bool         `json:"oneShot,omitempty"`
}

// A record is what the host keeps in a session's log. The model can change
// dsh's own working directory, so only the record says where it may work.
type record struct {
	Dir      string `json:"cwd"`
	HadAgent bool   `json:"hadAgent,omitempty"`
}

func (s *session) Open(ctx context.Context, run *driver.Run) (driver.Turn, error) {
	h := s.runtime.Host
	if err := s.check(run); err != nil {
		return nil, err
	}
	// A cancel ends the session's shell. Unless the session is closed, dsh then drops its next command.
	stored, err := s.open(ctx, run, s.State == stock.Cancelled)
	if err != nil {
		return nil, err
	}
	if stored.HadAgent && run.Agent == nil {
		return nil, host.NeedsAgent(s.ID)
	}
	current := record{Dir: cmp.Or(run.Dir, stored.Dir), HadAgent: run.Agent != nil}
	// dsh needs its folder at every step, whichever tools the agent has.
	if err := h.CheckDir(&messages.Prompt{Remote: run.Remote}, s.ID, current.Dir); err != nil {
		return nil, err
	}
	if err := h.Place(run, current.Dir); err != nil {
		return nil, err
	}
	agent := h.Agent(&run.Prompt)
	box, err := s.confine(ctx, run, agent.Sandbox, current.Dir)
	if err != nil {
		return nil, err
	}
	params := promptParams{SessionID: s.ID, Content: run.Content}
	if params.Settings, err = newSettings(h, run, agent, current.Dir, policy{External: box, SessionID: s.ID}); err != nil {
		return nil, err
	}
	if current != stored {
		params.Record = &current
	}
	return s.newTurn(run, agent, params), nil
}

// open has the plugin create or resume the session. It leaves one that is open as it is, unless it is to close it first.
func (s *session) open(ctx context.Context, run *driver.Run, closeFirst bool) (record, error) {
	if closeFirst {
		if err := s.Session.Close(ctx); err != nil {
			return record{}, err
		}
	}
	h := s.runtime.Host
	params := openParams{
		SessionID: s.ID, Dir: cmp.Or(run.Dir, h.Cwd), Call: defaultCall(h), OneShot: messages.IsOneShot(s.ID),
		MustExist: run.MustResume || run.History == driver.HistoryAnswered,
	}
	var opened struct {
		record
		Resumed bool `json:"resumed"`
	}
	if err := s.runtime.ask(ctx, "session/open", params, &opened); err != nil {
		if driver.IsRefusal(err) {
			err = fmt.Errorf("cannot open %s: %w: %w", s.ID, err, messages.ErrTryAgain)
		}
		return record{}, err
	}
	if s.State = stock.Open; opened.Resumed {
		run.History = driver.HistoryAnswered
	}
	return opened.record, nil
}

// check refuses a run before it can create the session.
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

// confine returns the run's policy. The session keeps its home, temporary folder and shell while that stays the same.
func (s *session) confine(ctx context.Context, run *driver.Run, opts sandbox.Options, dir string) (*sandbox.External, error) {
	if s.box == nil || s.boxDir != dir || !reflect.DeepEqual(s.boxOpts, opts) {
		if s.box != nil {
			defer s.box.Close() // once its shell has ended
		}
		s.mu.Lock()
		s.box, s.boxDir, s.boxOpts = sandbox.New(opts, dir), dir, opts
		s.mu.Unlock()
	}
	external, err := s.prepareSandbox()
	if err != nil {
		return nil, err
	}
	if s.output != "" && s.output != external.Output { // its shell would live on under the old policy
		if _, err := s.open(ctx, run, true); err != nil {
			return nil, err
		}
	}
	s.output = external.Output
	return external, nil
}

func (s *session) prepareSandbox() (*sandbox.External, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.runtime.track(s) {
		served := s.runtime.Conn.Context() // the process has exited, and its Runtime is about to say why
		<-served.Done()
		return nil, driver.Unsent(context.Cause(served))
	}
	external, err := s.box.External(s.runtime.Host.Launch.StateDir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	}
	return external, s.runtime.checkCode(s.box)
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

// Abort also frees the sandbox of a one-shot session, which nobody will close.
func (s *session) Abort() {
	s.State = stock.Unopened
	s.runtime.Conn.Send(context.Background(), wire.MethodClose, wire.SessionParams{SessionID: s.ID}, func([]byte, error) {
		if messages.IsOneShot(s.ID) {
			go s.runtime.forget(s) // this may be an actor's goroutine, which must not wait for the disk
		}
	})
}
