package bundled_test

import (
	"context"
	"fmt"
	"log"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
)

// This needs DEEPSEEK_API_KEY. A later program can continue the same session.
func ExampleLaunch() {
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

	res, err := h.Session("ticket-42").Run(ctx, "What does this project do?", harness.WithTokenBudget(200_000))
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(res.FinalResponse)
}
