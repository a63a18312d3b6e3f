package harness_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
)

// shout is a fake, used in place of a real runtime, such as one from bundled.Launch.
var shout = harnesstest.Register("shout", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	if t.Prompt == "ramble" {
		t.End("max-tokens")
	}
	t.Say(strings.Join(append(t.History, strings.ToUpper(t.Prompt)), ", "))
}})

func start() *harness.Harness {
	h, err := harness.New(harness.Config{Launch: shout.Launch()})
	if err != nil {
		log.Fatal(err)
	}
	return h
}

func Example() {
	h, err := harness.New(harness.Config{Launch: shout.Launch()})
	if err != nil {
		log.Fatal(err)
	}
	defer h.Close()

	res, err := h.Run(context.Background(), "say hi")
	fmt.Println(res.FinalResponse, res.Usage.Total(), err)
	// Output: SAY HI 15 <nil>
}

func ExampleSession() {
	h, ctx := start(), context.Background()
	defer h.Close()

	chat := h.Session("ticket-42")
	defer chat.Close(ctx)
	for _, prompt := range []string{"first", "and then?"} {
		if res, err := chat.Run(ctx, prompt); err == nil {
			fmt.Println(res.FinalResponse)
		}
	}
	// Output:
	// FIRST
	// first, AND THEN?
}

func ExampleUpdate() {
	h := start()
	defer h.Close()

	for update, err := range h.Stream(context.Background(), "as it comes") {
		if err != nil {
			fmt.Println(err)
		}
		fmt.Print(update.Text)
	}
	// Output: AS IT COMES
}

func ExampleOutcome() {
	h := start()
	defer h.Close()

	prompts := slices.Values([]string{"one", "two", "three"})
	for outcome := range h.FanOut(context.Background(), prompts, harness.WithoutHistory()) {
		if outcome.Err == nil {
			fmt.Println(outcome.Index, outcome.Result.FinalResponse)
		}
	}
	// Unordered output:
	// 0 ONE
	// 1 TWO
	// 2 THREE
}

func ExampleTurnError() {
	h := start()
	defer h.Close()

	res, err := h.Run(context.Background(), "ramble")
	if turn, ok := errors.AsType[*harness.TurnError](err); ok {
		fmt.Println(turn.Kind, res.FinalResponse)
	}
	fmt.Println("safe to send again:", errors.Is(err, harness.ErrNotSent))
	// Output:
	// max-tokens RAMBLE
	// safe to send again: false
}

func ExampleClient() {
	ctx := context.Background()
	client, err := harness.NewClient(harness.Config{Launch: shout.Launch()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	notifications := client.SubscribeSessionTree("s")
	if _, err = client.Initialize(ctx); err == nil {
		_, err = client.Prompt(ctx, "s", harness.Text("hi"))
	}
	for err == nil {
		var n harness.Notification
		n, err = notifications.Next(ctx)
		if message, ok := n.Event.AssistantMessage(); ok {
			fmt.Println(message.Text)
			break
		}
	}
	// Output: HI
}

func ExampleRunAs() {
	ctx := context.Background()
	launch, err := bundled.Launch(ctx, bundled.Options{})
	if err != nil {
		log.Fatal(err)
	}
	h, err := harness.New(harness.Config{Launch: launch})
	if err != nil {
		log.Fatal(err)
	}
	defer h.Close()

	type order struct {
		ID int `json:"id" jsonschema:"The order's number."`
	}
	status := harness.NewTool("order_status", "Returns where an order is.", func(_ context.Context, o order) (string, error) {
		return fmt.Sprintf("Order %d was lost in the post.", o.ID), nil
	})
	agent := harness.Agent{Instructions: "Refund only orders that are lost.", Tools: []harness.Tool{status}}

	type verdict struct {
		Refund bool   `json:"refund"`
		Reason string `json:"reason"`
	}
	v, _, err := harness.RunAs[verdict](ctx, h, "I want my money back for order 1001.", harness.WithAgent(agent))
	fmt.Println(v.Refund, v.Reason, err)
}

// A run waits for a person, and goes on in another Harness.
func ExampleSession_Submit() {
	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say(results[0])
			return
		}
		call.CallTool("refund", `{"id": 1001}`)
	})
	defer model.Close()
	state, err := os.MkdirTemp("", "state")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(state) }()

	type order struct {
		ID int `json:"id"`
	}
	refund := harness.NewTool("refund", "Refunds an order.", func(_ context.Context, o order) (string, error) {
		return fmt.Sprintf("Order %d is refunded.", o.ID), nil
	})
	cfg := harness.Config{
		Launch: model.Launch(state), // in production, from bundled.Launch
		AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) {
			return harness.Agent{Tools: []harness.Tool{refund}}, nil
		},
		OnApproval: func(context.Context, harness.Approval) (bool, error) { return false, harness.ErrSuspend },
	}

	ctx := context.Background()
	first, err := harness.New(cfg)
	if err != nil {
		log.Panic(err)
	}
	run, err := first.Session("ticket-42").Submit(ctx, "request-7", "I want my money back for order 1001.")
	if err != nil {
		log.Panic(err)
	}
	_, err = run.Wait(ctx)
	suspended, ok := errors.AsType[*harness.SuspendedError](err)
	if !ok {
		log.Panic(err)
	}
	approval := suspended.Approvals[0]
	fmt.Println("waiting for:", approval.ToolName, approval.Arguments)
	if err := first.Shutdown(ctx); err != nil {
		log.Panic(err)
	}

	// Days later, on any replica:
	second, err := harness.New(cfg)
	if err != nil {
		log.Panic(err)
	}
	defer second.Close()
	run = second.Session("ticket-42").Attach("request-7")
	if err := run.Decide(ctx, approval.CallID, true, ""); err != nil {
		log.Panic(err)
	}
	res, err := run.Wait(ctx)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(res.FinalResponse)
	// Output:
	// waiting for: refund {"id": 1001}
	// Order 1001 is refunded.
}
