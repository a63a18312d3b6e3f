package harnesstest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

var lister = harnesstest.Register("lister", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	t.Tool("bash", `{"command":"ls"}`, func() string { return "go.mod" })
	t.Say("There is ", "one file.")
}})

// TestMain has called harnesstest.Main.
func Example() {
	h, err := harness.New(harness.Config{Launch: lister.Launch()})
	if err != nil {
		log.Fatal(err)
	}
	defer h.Close()

	for update := range h.Stream(context.Background(), "What is here?") {
		if call, ok := update.Notification.Event.ToolCall(); ok {
			fmt.Println(call.Name, call.Arguments)
		}
		fmt.Print(update.Text)
	}
	// Output:
	// bash {"command":"ls"}
	// There is one file.
}
