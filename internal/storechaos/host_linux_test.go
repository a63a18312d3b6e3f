package storechaos

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/rpc"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

// turnLimit is far longer than any fault, so a turn that reaches it is stuck.
const turnLimit = 3 * time.Minute

type hostSettings struct{ Store, Model, Bank, StateDir, Workspace string }

// A Request asks a host for a turn.
type Request struct {
	Session, Prompt string
	Limit           time.Duration
}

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
	return h.client.Call("host.Ready", true, nil)
}

func (h *host) Kill() error {
	h.up.Lock()
	return h.child.Kill()
}

// stop ends the host in good order. It fails if the host leaks a goroutine.
func (h *host) stop() error { return errors.Join(h.client.Close(), h.cmd.Wait()) }

func (h *host) turn(request Request) (reply Reply) {
	h.up.RLock()
	client := h.client
	h.up.RUnlock()
	if err := client.Call("host.Turn", request, &reply); err != nil {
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
	h, err := startHarness(ctx, settings, harness.Config{Store: s})
	if err != nil {
		return err
	}
	if err := rpc.RegisterName("host", hostService{h, harness.Agent{Tools: []harness.Tool{payTool(settings.Bank), harness.Subagent}}}); err != nil {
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
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(request.Limit, turnLimit))
	defer cancel()
	result, err := s.harness.Session(request.Session).Run(ctx, request.Prompt, harness.WithAgent(s.agent))
	if reply.Kind = harness.ErrorKind(err); err == nil {
		reply.Answer = result.FinalResponse
	} else {
		reply.Error, reply.NotSent = err.Error(), errors.Is(err, harness.ErrNotSent)
	}
	return nil
}

func (hostService) Ready(bool, *bool) error { return nil }

// payTool pays at the bank. Its arguments name the payment.
func payTool(bank string) harness.Tool {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // so that it never repeats a request
	return harness.NewTool("pay", "Pays.", func(ctx context.Context, p payment) (string, error) {
		request := must.Get(http.NewRequestWithContext(ctx, http.MethodPost, bank, strings.NewReader(p.Key)))
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		return paid, response.Body.Close()
	})
}
