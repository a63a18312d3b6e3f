package harnesstest_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
)

// The bundled runtime runs a real command. This needs no key.
func ExampleNewModel() {
	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say("It printed ", results[0])
			return
		}
		call.CallTool("bash", `{"command": "echo $((6*7))", "description": "multiply"}`)
	})
	defer model.Close()

	state, err := os.MkdirTemp("", "state")
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = os.RemoveAll(state) }()

	ctx := context.Background()
	launch, err := bundled.Launch(ctx, bundled.Options{BaseURL: model.URL, APIKey: "any", StateDir: state})
	if err != nil {
		log.Print(err)
		return
	}
	h, err := harness.New(harness.Config{Launch: launch})
	if err != nil {
		log.Print(err)
		return
	}
	defer h.Close()

	res, err := h.Run(ctx, "What is 6 times 7?")
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(res.FinalResponse)
	// Output: It printed 42
}
