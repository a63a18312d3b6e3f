package harness_test

import (
	"context"
	"errors"
	"fmt"
	"log"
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
