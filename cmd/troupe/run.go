package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/model"
)

type runFlags struct {
	targetFlags
	session                      string
	images                       []string
	continueLatest, json, stream bool
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [PROMPT] [-- COMMAND ARG...]",
		Short: "Run one prompt, and stream its answer",
		Long: `Run one prompt, given as an argument or on stdin. Replies go to stdout, word by
word on a terminal and otherwise as each ends. Tool activity goes to stderr.

It needs DEEPSEEK_API_KEY, unless DEEPSEEK_BASE_URL names a server on this machine.
A runtime runs the agent. The default, "bundled", is built into this program.
--runtime dsh is DeepSeek Harness, with its own agent. A COMMAND after -- is any
other program that speaks dsh's protocol.`,
		Example: `  troupe run "What does this repository do?"
  troupe run --runtime dsh "Fix the failing test."
  troupe run --session review < prompt.txt
  troupe run --fake --json hello`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd.Context(), a, f.runtime.takeCommand(cmd, args))
		},
	}
	cmd.Flags().StringVar(&f.session, "session", "", "start or continue the conversation `ID`")
	cmd.Flags().BoolVar(&f.continueLatest, "continue", false, "continue the workspace's latest saved conversation")
	cmd.Flags().StringArrayVar(&f.images, "image", nil, "add a PNG, JPEG, WebP or GIF `FILE` to the prompt (repeatable)")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the result as one line of JSON, in place of the stream")
	cmd.Flags().BoolVar(&f.stream, "stream", false, "print replies word by word to a pipe or a file too; a retried reply then appears twice")
	cmd.MarkFlagsMutuallyExclusive("session", "continue")
	f.register(cmd)
	return cmd
}

func (f *runFlags) run(ctx context.Context, a *app, words []string) error {
	if err := f.check(); err != nil {
		return err
	}
	if err := errors.Join(f.needPrice(""), f.runtime.checkPatches(f.runtime.writable(f.runtime.workspace()))); err != nil {
		return err
	}
	if f.continueLatest && (f.cluster.chosen() || f.runtime.usesStock()) {
		return usagef("--continue is for the bundled runtime or dsh on this machine: name the conversation with --session")
	}
	images, err := interruptibly(a.draining, func() ([]harness.Block, error) { return readImages(f.images) })
	if err != nil {
		return usageError{err}
	}
	prompt, err := readPrompt(a, words)
	if err == nil {
		err = (&jobs.Job{Prompt: prompt, Session: f.session}).Check()
	}
	if err != nil {
		return usageError{err}
	}
	target, err := f.open(a, 1)
	if err != nil {
		return err
	}

	run, opts := target.Run, append(target.agent.options(""), harness.WithoutHistory(), harness.WithBlocks(images...))
	if f.continueLatest {
		if f.session, err = target.saved.latest(ctx, f.runtime.workspace()); err != nil {
			return err
		}
		a.stderr.notef("continuing %s", f.session)
		opts = append(opts, harness.MustResume())
	}
	if f.session != "" {
		if run = target.Session(f.session).Run; target.moveTo != "" {
			opts = append(opts, harness.WithWorkingDir(target.moveTo))
		}
	}
	if f.jobTokens > 0 {
		opts = append(opts, harness.WithTokenBudget(f.jobTokens))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lost := target.agent.mcpLost
	defer context.AfterFunc(lost, func() { cancel(context.Cause(lost)) })()

	// With a schema the answer is the value, and stdout gets nothing else.
	_, onTerminal := a.stdout.(*console)
	out := &printer{cancel: cancel, app: a, quiet: f.json || f.agent.schema != nil, stream: f.stream || onTerminal}
	began := time.Now()
	result, err := batch.RunFunc(run).Within(ctx, f.timeout, prompt, append(opts, harness.WithObserver(out.show))...)
	out.endReply()
	outcome := batch.NewOutcome(result, err, began)
	outcome.Steps, outcome.Spending = out.steps, f.prices[""].Of(outcome.Usage)
	if f.session == "" || target.local != nil && target.saved == nil {
		outcome.SessionID = "" // it is not saved
	}
	switch {
	case f.json:
		_, out.err = a.stdout.Write(batch.JSONLine(outcome))
	case outcome.Value != nil:
		_, out.err = a.stdout.Write(batch.JSONLine(outcome.Value))
	}
	if outcome.Cost != nil && !f.json {
		a.stderr.printf("%s", describeSpending(outcome.Spending))
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	return cmp.Or(out.err, err)
}

func readImages(paths []string) (images []harness.Block, _ error) {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--image: %w", err)
		}
		data, err := io.ReadAll(io.LimitReader(file, model.MaxImageBytes+1))
		checked, notImage := model.AppendImage(nil, data)
		if err := cmp.Or(err, file.Close(), notImage); err != nil {
			return nil, fmt.Errorf("--image %s: %w", path, err)
		}
		images = append(images, harness.Image(checked[0].MIMEType, data))
	}
	return images, nil
}

func readPrompt(a *app, words []string) (string, error) {
	if prompt := strings.Join(words, " "); len(words) > 0 && prompt != "-" {
		return prompt, nil
	}
	if len(words) == 0 && isTerminal(a.stdin) {
		return "", errors.New("give a prompt, as an argument or on stdin")
	}
	text, err := interruptibly(a.draining, func() (string, error) { return jobs.ReadText(a.stdin) })
	return strings.TrimRight(text, "\r\n"), err
}
