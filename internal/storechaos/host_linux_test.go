package storechaos

import (
	"context"
	"errors"
	"net/rpc"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/store"
)

// turnLimit is far longer than any fault, so a turn that reaches it is stuck.
const turnLimit = 3 * time.Minute

type hostSettings struct{ Store, Model, StateDir, Workspace string }

// A Request asks a host for a turn.
type Request struct{ Session, Prompt string }

// A Reply is how a turn ended. Its Kind is from harness.ErrorKind, or hostKilled.
type Reply struct {
	Kind, Answer, Error string
	NotSent             bool
}

const hostKilled = "host_killed"

// A host is a child with a Harness of its own.
type host struct {
	settings hostSettings
	busy     sync.Mutex // with a fault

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
	return h.client.Call("host.SignalRuntime", syscall.Signal(0), nil) // it answers once it is ready
}

func (h *host) Kill() error {
	h.up.Lock()
	return h.child.Kill()
}

// stop ends the host in good order. It fails if the host leaks a goroutine.
func (h *host) stop() error { return errors.Join(h.client.Close(), h.cmd.Wait()) }

func (h *host) call(method string, request, reply any) error {
	h.up.RLock()
	client := h.client
	h.up.RUnlock()
	return client.Call("host."+method, request, reply)
}

func (h *host) turn(request Request) (reply Reply) {
	if err := h.call("Turn", request, &reply); err != nil {
		return Reply{Kind: hostKilled, Error: err.Error()}
	}
	return reply
}

// runtimeOf is the runtime that a host has at the moment.
type runtimeOf struct{ host *host }

func (r runtimeOf) Kill() error   { return r.host.call("SignalRuntime", syscall.SIGKILL, nil) }
func (r runtimeOf) Start() error  { return nil } // that is the host's job
func (r runtimeOf) Pause() error  { return r.host.call("SignalRuntime", syscall.SIGSTOP, nil) }
func (r runtimeOf) Resume() error { return r.host.call("SignalRuntime", syscall.SIGCONT, nil) }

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
	h, err := startHarness(ctx, settings, harness.Config{Store: s})
	if err != nil {
		return err
	}
	if err := rpc.RegisterName("host", hostService{h}); err != nil {
		return err
	}
	rpc.ServeConn(stdio{os.Stdin, os.Stdout})
	return errors.Join(h.Close(), closeStore(), goleak.Find())
}

func startHarness(ctx context.Context, settings hostSettings, cfg harness.Config) (h *harness.Harness, err error) {
	cfg.Workspace, cfg.InitializeTimeout = settings.Workspace, turnLimit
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

type hostService struct{ harness *harness.Harness }

func (s hostService) Turn(request Request, reply *Reply) error {
	ctx, cancel := context.WithTimeout(context.Background(), turnLimit)
	defer cancel()
	result, err := s.harness.Session(request.Session).Run(ctx, request.Prompt, harness.WithoutHistory())
	if reply.Kind = harness.ErrorKind(err); err == nil {
		reply.Answer = result.FinalResponse
	} else {
		reply.Error, reply.NotSent = err.Error(), errors.Is(err, harness.ErrNotSent)
	}
	return nil
}

func (s hostService) SignalRuntime(signal syscall.Signal, _ *bool) error {
	for _, runtime := range s.harness.Stats().Runtimes {
		if runtime.PID != 0 {
			_ = syscall.Kill(runtime.PID, signal) // it may just have ended
		}
	}
	return nil
}
