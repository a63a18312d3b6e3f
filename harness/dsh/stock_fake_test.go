package dsh_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// stockFake does for a few prompts what dsh does with the scripted model.
var stockFake = harnesstest.Register("stock", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	hi := func(t *harnesstest.Turn) { t.Say("hi") }
	switch t.Prompt {
	case "!bash echo hi":
		t.Tool("bash", "{}", func() string { return "hi" })
	case "!bg !hold child":
		t.Background(func(t *harnesstest.Turn) { _, _ = t.Ask("gate", nil); hi(t) }, hi)
	case "!401":
		t.Fail("AUTH", 401, "bad key")
		return
	case "!cap":
		t.End("max-tokens")
	}
	hi(t)
}})

func TestStockFakeAnswersAsDshDoes(t *testing.T) {
	model := dshtest.Start(t)
	fromDsh := stockResponses(t, dshtest.Plain(t, model.URL, dsh.Options{}))
	fromFake := stockResponses(t, stockFake.Stock(t.TempDir()))
	for i := range fromDsh {
		must.Equal(t, fromFake[i], fromDsh[i])
	}
}

// A stockResponse has an error, or else the shape of a result.
type stockResponse struct {
	Method, Shape string
	Code          int
	Message       string
}

// stockResponses sends the requests that Troupe's behaviour depends on to two processes that share a home.
func stockResponses(t *testing.T, launch harness.Launch) (responses []stockResponse) {
	workspace := t.TempDir()
	start := func() *harness.Client {
		client := must.Get(harness.NewClient(harness.Config{Launch: launch, Workspace: workspace}))
		t.Cleanup(func() { must.OK(t, client.Close()) })
		return client
	}
	ask := func(client *harness.Client, method string, params any) {
		result, err := client.Request(must.Context(t), method, params)
		if refusal, ok := errors.AsType[*harness.RPCError](err); ok {
			responses = append(responses, stockResponse{Method: method, Code: refusal.Code, Message: refusal.Message})
			return
		}
		must.OK(t, err)
		responses = append(responses, stockResponse{Method: method, Shape: strings.Join(jsonShape("", result), ", ")})
	}
	handshake := func(effort string) map[string]string {
		return map[string]string{"cwd": workspace, "provider": "deepseek-official", "model": "deepseek-flash", "reasoningEffort": effort}
	}
	chat := wire.SessionParams{SessionID: "chat"}
	prompt := wire.SessionParams{SessionID: "chat", Content: []wire.Block{harness.Text("!say hi")}}

	first, second := start(), start()
	ask(first, wire.MethodInitialize, handshake(""))
	ask(first, wire.MethodInitialize, handshake("high"))
	for _, method := range []string{wire.MethodCancel, wire.MethodClose, wire.MethodFlush, wire.MethodSteer, wire.MethodWait, wire.MethodResume} {
		ask(first, method, chat)
	}
	ask(first, wire.MethodPrompt, prompt)
	ask(first, wire.MethodWait, chat)
	ask(first, wire.MethodResume, chat)

	ask(second, wire.MethodInitialize, handshake("high"))
	ask(second, wire.MethodResume, chat)
	must.OK(t, first.Close())
	ask(second, wire.MethodPrompt, prompt)
	ask(second, wire.MethodResume, chat)
	ask(second, wire.MethodPrompt, prompt)
	ask(second, wire.MethodShutdown, nil)
	return responses
}

func TestStockFakeNotifiesAsDshDoes(t *testing.T) {
	model := dshtest.Start(t)
	official := newStock(t, harness.Config{Launch: dshtest.Plain(t, model.URL, dsh.Options{})})
	for _, prompt := range []string{"!say hi", "!bash echo hi", "!bg !hold child", "!401", "!cap"} {
		t.Run(prompt, func(t *testing.T) {
			rootIdle := make(chan struct{})
			fake := newStock(t, harness.Config{
				Launch:    stockFake.Stock(t.TempDir()),
				OnRequest: func(context.Context, string, json.RawMessage) (any, error) { <-rootIdle; return nil, nil },
			})
			release := func() {}
			if strings.HasPrefix(prompt, "!bg") {
				release = model.Gate("child").Open
			}
			fromDsh := trafficOf(t, official, prompt, release)
			fromFake := trafficOf(t, fake, prompt, sync.OnceFunc(func() { close(rootIdle) }))

			must.Equal(t, outlineOf(fromFake), outlineOf(fromDsh))
			known := shapeOf(fromDsh)
			for _, field := range shapeOf(fromFake) {
				must.True(t, slices.Contains(known, field), "dsh sends %s", field)
			}
		})
	}
}
