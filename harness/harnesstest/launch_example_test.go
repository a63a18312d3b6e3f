package harnesstest_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

// An agent calls a Go tool and gives a typed answer, with no key.
func ExampleModel_Launch() {
	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say(fmt.Sprintf(`{"status": %q}`, results[0]))
			return
		}
		call.CallTool("track", `{"id": 7}`)
	})
	defer model.Close()

	state, err := os.MkdirTemp("", "state") // in a test, t.TempDir()
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = os.RemoveAll(state) }()

	h, err := harness.New(harness.Config{Launch: model.Launch(state)})
	if err != nil {
		log.Print(err)
		return
	}
	defer h.Close()

	// From here on, the code is the same as in production.
	type order struct {
		ID int `json:"id"`
	}
	type reply struct {
		Status string `json:"status"`
	}
	track := harness.NewTool("track", "Says where an order is.", func(_ context.Context, o order) (string, error) {
		return fmt.Sprintf("order %d has shipped", o.ID), nil
	})
	agent := harness.Agent{Instructions: "You help customers.", Tools: []harness.Tool{track}}
	answer, _, err := harness.RunAs[reply](context.Background(), h, "Where is order 7?", harness.WithAgent(agent))
	fmt.Println(answer.Status, err)
	// Output: order 7 has shipped <nil>
}
