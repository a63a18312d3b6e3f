package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/messages"
)

// dshConfig returns the official runtime, with a scripted model and a temporary home.
func dshConfig(ctx context.Context) (cfg harness.Config, cleanUp func(), err error) {
	home, err := os.MkdirTemp("", "troupe-demo-")
	if err != nil {
		return cfg, nil, err
	}
	model := harnesstest.NewModel(answer)
	cleanUp = func() {
		model.Close()
		_ = os.RemoveAll(home)
	}
	cfg.Endpoint = harness.Endpoint{BaseURL: model.URL, APIKey: "none"}
	if cfg.Launch, err = dsh.Launch(ctx, dsh.Options{Home: home, Progress: os.Stderr}); err != nil {
		cleanUp()
	}
	return cfg, cleanUp, err
}

// answer counts the earlier replies that the model is sent, which shows what a conversation remembers.
func answer(call *harnesstest.ModelCall) {
	replies := 0
	for _, message := range call.Messages {
		if message.Role == "assistant" {
			replies++
		}
	}
	call.Say(fmt.Sprintf("Scripted answer %d of this conversation.", replies+1))
}

// killBetweenTurns kills the runtime in the middle of a conversation, which then goes on in a new process.
func killBetweenTurns(ctx context.Context, h *harness.Harness) error {
	session := h.Session("demo")
	turn := func(prompt string) error {
		result, err := session.Run(ctx, prompt)
		if err == nil {
			printAnswer(prompt, result)
		}
		return err
	}
	if err := turn("Remember me."); err != nil {
		return err
	}
	if err := kill(ctx, h); err != nil {
		return err
	}
	return turn("And now?")
}

// kill kills the one runtime, and waits until the supervisor has noticed.
func kill(ctx context.Context, h *harness.Harness) error {
	events := h.Lifecycle()
	defer events.Close()
	runtimes := h.Stats().Runtimes
	if len(runtimes) == 0 || runtimes[0].PID == 0 {
		return errors.New("no runtime is running")
	}
	process, err := os.FindProcess(runtimes[0].PID)
	if err != nil {
		return err
	}
	fmt.Printf("Killing process %d.\n", process.Pid)
	if err := process.Kill(); err != nil {
		return err
	}
	for {
		if event, err := events.Next(ctx); err != nil || event.Kind == messages.LifecycleFailure {
			return err
		}
	}
}
