package storechaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/rpc"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// turnLimit is far longer than any fault, so a turn that reaches it is stuck.
const turnLimit = 3 * time.Minute

type hostSettings struct {
	Store, Model, Bank, StateDir, Workspace string
	TakesRuns                               bool // that are submitted
}

// A Request asks a host for a turn.
type Request struct {
	Session, Prompt string
	Limit           time.Duration
	Terms           terms  // of a submitted run
	CallID          string // to decide on
}

// A Reply is how a turn ended. Its Kind is from harness.ErrorKind, or hostKilled.
type Reply struct {
	Kind, Answer, Error string
	NotSent             bool
	Usage               wire.Usage
	Approvals           []harness.Approval // that a submitted run waits for
}

const hostKilled = "host_killed"

// A host is a child with a Harness of its own.
type host struct {
	settings hostSettings
	busy     sync.Mutex // with a fault
	paused   atomic.Bool

	up sync.RWMutex // held from Kill until Start, so that turns wait
	*child
	client *rpc.Client
}

func newHost(settings hostSettings) *host {
	h := &host{settings: settings}
	h.up.Lock()
	return h
}

func (h *host) Start() (err error) {
	defer h.up.Unlock()
	if h.child, err = startChild(asHost, h.settings); err != nil {
		return err
	}
	h.client = rpc.NewClient(h.child)
	return h.client.Call("host.Ready", true, nil)
}

func (h *host) Kill() error {
	h.up.Lock()
	return h.child.Kill()
}

func (h *host) Pause() error {
	h.paused.Store(true)
	return h.child.Pause()
}

func (h *host) Resume() error {
	h.paused.Store(false)
	return h.child.Resume()
}

// deploy replaces the host, after a graceful shutdown.
func (h *host) deploy() error {
	h.up.Lock()
	return errors.Join(h.client.Call("host.Shutdown", true, nil), h.stop(), h.Start())
}

// stop ends the host in good order. It fails if the host leaks a goroutine.
func (h *host) stop() error { return errors.Join(h.client.Close(), h.cmd.Wait()) }

func (h *host) call(method string, request Request) (reply Reply) {
	h.up.RLock()
	client := h.client
	h.up.RUnlock()
	if err := client.Call("host."+method, request, &reply); err != nil {
		return Reply{Kind: hostKilled, Error: err.Error()}
	}
	return reply
}

// serveHost is the child's side of a host.
func serveHost(settings hostSettings) error {
	ctx := context.Background()
	var closeStore func() error
	s, err := backoff.Retry(ctx, func() (s store.Store, err error) { // its server may be down
		s, closeStore, err = openStore(ctx, settings.Store)
		return s, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(turnLimit))
	if err != nil {
		return err
	}
	pay, cfg := payTool(settings.Bank), harness.Config{Store: s}
	if settings.TakesRuns {
		cfg.AgentFor = agentFor(pay)
	}
	h, err := startHarness(ctx, settings, cfg)
	if err != nil {
		return err
	}
	if err := rpc.RegisterName("host", hostService{h, harness.Agent{Tools: []harness.Tool{pay, harness.Subagent}}}); err != nil {
		return err
	}
	rpc.ServeConn(stdio{os.Stdin, os.Stdout})
	return errors.Join(h.Close(), closeStore(), goleak.Find())
}

func startHarness(ctx context.Context, settings hostSettings, cfg harness.Config) (h *harness.Harness, err error) {
	cfg.Workspace = settings.Workspace
	if cfg.Launch, err = bundled.Launch(ctx, bundled.Options{StateDir: settings.StateDir, APIKey: "test", BaseURL: settings.Model}); err != nil {
		return nil, err
	}
	if h, err = harness.New(cfg); err != nil {
		return nil, err
	}
	if err := h.Start(ctx); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

type hostService struct {
	harness *harness.Harness
	agent   harness.Agent
}

func (s hostService) Turn(request Request, reply *Reply) error {
	return s.serve(request, reply, func(ctx context.Context, chat *harness.Session) (*harness.Result, error) {
		return chat.Run(ctx, request.Prompt, harness.WithAgent(s.agent))
	})
}

// serve fills in the reply with what f returns.
func (s hostService) serve(request Request, reply *Reply, f func(context.Context, *harness.Session) (*harness.Result, error)) error {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(request.Limit, turnLimit))
	defer cancel()
	result, err := f(ctx, s.harness.Session(request.Session))
	if reply.Kind = harness.ErrorKind(err); err != nil {
		reply.Error, reply.NotSent = err.Error(), errors.Is(err, harness.ErrNotSent)
	} else if result != nil {
		reply.Answer, reply.Usage = result.FinalResponse, result.Usage
	}
	if suspended, ok := errors.AsType[*harness.SuspendedError](err); ok {
		reply.Approvals = suspended.Approvals
	}
	return nil
}

func (s hostService) Shutdown(bool, *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), turnLimit)
	defer cancel()
	return s.harness.Shutdown(ctx)
}

func (hostService) Ready(bool, *bool) error { return nil }

// payTool pays at the bank. Its arguments name the payment.
func payTool(bank string) harness.Tool {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // so that it never repeats a request
	return harness.NewTool("pay", "Pays.", func(ctx context.Context, p payment) (string, error) {
		request := must.Get(http.NewRequestWithContext(ctx, http.MethodPost, bank, strings.NewReader(p.Key)))
		call, _ := harness.CallInfo(ctx)
		request.Header.Set(keyHeader, call.Key)
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		return paid, response.Body.Close()
	})
}

// Submit gives the run its prompt as its id.
func (s hostService) Submit(request Request, reply *Reply) error {
	return s.serve(request, reply, func(ctx context.Context, chat *harness.Session) (*harness.Result, error) {
		_, err := chat.Submit(ctx, request.Prompt, request.Prompt, harness.WithMetadata(map[string]string{
			"idempotent": strconv.FormatBool(request.Terms.Idempotent), "approval": strconv.FormatBool(request.Terms.NeedsApproval),
		}))
		return nil, err
	})
}

func (s hostService) Wait(request Request, reply *Reply) error {
	return s.serve(request, reply, func(ctx context.Context, chat *harness.Session) (*harness.Result, error) {
		return chat.Attach(request.Prompt).Wait(ctx)
	})
}

func (s hostService) Decide(request Request, reply *Reply) error {
	return s.serve(request, reply, func(ctx context.Context, chat *harness.Session) (*harness.Result, error) {
		return nil, chat.Attach(request.Prompt).Decide(ctx, request.CallID, !request.Terms.Refused, refusal)
	})
}

// agentFor gives agents whose instructions tell the model which process calls it.
func agentFor(pay harness.Tool) func(context.Context, harness.RunInfo) (harness.Agent, error) {
	return func(_ context.Context, run harness.RunInfo) (harness.Agent, error) {
		agent := harness.Agent{Instructions: fmt.Sprint("process ", os.Getpid()), Tools: []harness.Tool{pay, harness.Subagent}}
		if run.Metadata["idempotent"] == "true" {
			agent.Tools[0] = pay.Idempotent()
		}
		if run.Metadata["approval"] == "true" {
			agent.OnApproval = func(_ context.Context, approval harness.Approval) (bool, error) {
				if approval.ToolName == pay.Name() {
					return false, harness.ErrSuspend
				}
				return true, nil
			}
		}
		return agent, nil
	}
}
