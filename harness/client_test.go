package harness_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

var (
	rpcServer = harnesstest.Register("rpcServer", harnesstest.Runtime{Turn: obey, Intercept: func(method string, params json.RawMessage) (any, error) {
		switch method {
		case "echo":
			harnesstest.Notify("echoed", params)
			return params, nil
		case "refuse":
			return nil, &harness.RPCError{Code: 7, Message: "no", Data: params}
		case "ignore":
			select {}
		case "write-stderr":
			fmt.Fprintln(os.Stderr, "a warning")
			return true, nil
		case "exit":
			for i := range 500 {
				fmt.Fprintln(os.Stderr, "line", i)
			}
			os.Exit(9)
		}
		return nil, harnesstest.ErrServe
	}})
	malformed = harnesstest.Register("malformed", harnesstest.Runtime{Intercept: func(method string, _ json.RawMessage) (any, error) {
		if method == wire.MethodShutdown {
			return nil, harnesstest.ErrServe
		}
		return map[string]any{"serverInfo": map[string]any{"name": "x"}, "messageId": 1}, nil
	}})

	_ = verb("ask", func(t *harnesstest.Turn, request string) {
		method, params, _ := strings.Cut(request, " ")
		result, err := t.Ask(method, json.RawMessage(cmp.Or(params, "{}")))
		if refusal, ok := errors.AsType[*harness.RPCError](err); ok {
			result = fmt.Append(nil, refusal.Code)
		}
		t.Say(string(result))
	})
)

func TestClientRequests(t *testing.T) {
	client, ctx := newClient(t, harness.Config{Launch: rpcServer.Launch()}), must.Context(t)
	must.OK(t, client.Start(ctx))
	must.Equal(t, must.Get(client.Initialize(ctx)).Version, "0.0.1")
	must.Equal(t, string(must.Get(client.Request(ctx, "echo", []int{1}))), "[1]")

	_, err := client.Request(ctx, "refuse", "why")
	refusal := must.As[*harness.RPCError](t, err)
	must.Equal(t, fmt.Sprint(refusal.Code, refusal.Message, string(refusal.Data)), `7no"why"`)

	echoes := client.Subscribe(nil)
	must.OK(t, client.Notify(ctx, "echo", []int{2}))
	must.Equal(t, string(must.Get(echoes.Next(ctx)).Params), "[2]")

	_, err = client.Request(ctx, "echo", func() {})
	must.Is(t, err, harness.ErrInvalid)
	_, err = client.Prompt(ctx, "s")
	must.Is(t, err, harness.ErrInvalid)

	must.OK(t, client.Close())
	_, err = client.Request(ctx, "echo", nil)
	must.Is(t, err, harness.ErrClosed)
}

func TestClientValidatesResults(t *testing.T) {
	client := newClient(t, harness.Config{Launch: malformed.Launch()})
	_, err := client.Initialize(must.Context(t))
	must.As[*harness.ProtocolError](t, err)
	_, err = client.Prompt(must.Context(t), "s", harness.Text("hi"))
	must.As[*harness.ProtocolError](t, err)
}

func TestClientTimeoutCarriesStderr(t *testing.T) {
	client := newClient(t, harness.Config{Launch: rpcServer.Launch(), RequestTimeout: 20 * time.Millisecond})
	must.Get(client.Initialize(must.Context(t)))
	must.Eventually(t, func() bool {
		_, _ = client.Request(must.Context(t), "write-stderr", nil)
		_, err := client.Request(must.Context(t), "ignore", nil)
		return strings.Contains(must.As[*harness.RequestTimeoutError](t, err).Stderr, "a warning")
	})
	must.Get(client.Initialize(must.Context(t)))
}

func TestClientIsNotRestarted(t *testing.T) {
	client, ctx := newClient(t, harness.Config{Launch: rpcServer.Launch()}), must.Context(t)
	queued, closed := client.Subscribe(nil), client.Subscribe(nil)
	must.Get(client.Request(ctx, "echo", 1))
	closed.Close()

	_, err := client.Request(ctx, "exit", nil)
	exit := must.As[*harness.TransportClosedError](t, err)
	lines := strings.Split(exit.Stderr, "\n")
	must.Equal(t, fmt.Sprint(exit.ExitCode, len(lines), lines[0], lines[399]), "9 400line 100line 499")

	for subscription, want := range map[*harness.Subscription[harness.Notification]]error{queued: exit, closed: harness.ErrClosed} {
		n, ok, err := subscription.TryNext()
		must.Equal(t, fmt.Sprint(n.Method, ok, err), "echoedtrue <nil>")
		_, err = subscription.Next(ctx)
		must.Is(t, err, want)
	}
	_, _, err = client.Subscribe(nil).TryNext()
	must.Is(t, err, exit)
	_, err = client.Request(ctx, "echo", 1)
	must.Is(t, err, exit)
}

func TestSubscriptionsFilter(t *testing.T) {
	client, ctx := newClient(t, harness.Config{}), must.Context(t)
	tree := client.SubscribeSessionTree("mine")
	idles := client.Subscribe(func(n harness.Notification) bool { return n.Status() == "idle" })
	_, ok, err := idles.TryNext()
	must.Equal(t, fmt.Sprint(ok, err), "false <nil>")

	must.Get(client.Prompt(ctx, "other", harness.Text("hi")))
	must.Equal(t, must.Get(idles.Next(ctx)).SessionID, "other")
	must.Get(client.Prompt(ctx, "mine", harness.Text("background unserved")))
	sessions := map[string]bool{}
	for n, err := range tree.All(ctx) {
		must.OK(t, err)
		if sessions[n.SessionID] = true; n.SessionID == "mine" && n.Method == wire.SubagentFinished {
			break
		}
	}
	must.Equal(t, fmt.Sprint(len(sessions), sessions["other"]), "3 false")
}

func TestRequestsFromTheRuntime(t *testing.T) {
	r := newRig(t, harness.Config{OnRequest: func(_ context.Context, method string, params json.RawMessage) (any, error) {
		switch method {
		case "fail":
			return nil, errors.New("no")
		case "choose":
			return nil, &harness.RPCError{Code: 5}
		case "panic":
			panic("boom")
		case "unwritable":
			return func() {}, nil
		}
		return params, nil
	}})
	for request, want := range map[string]string{"echo [1]": "[1]", "fail": "-32603", "choose": "5", "panic": "-32603", "unwritable": "-32603"} {
		runtest.Expect(t, r, "ask "+request, want)
	}

	bare := must.Get(harness.New(harness.Config{Launch: stock.Launch()}))
	defer func() { must.OK(t, bare.Close()) }()
	runtest.Expect(t, bare, "ask anything", "-32601")
	runtest.Expect(t, bare, "ask approval/request", `{"outcome":"rejected"}`)
	runtest.Expect(t, bare, "ask user-question/ask", `{"cancelled":true}`)
}
