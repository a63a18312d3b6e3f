package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/model"
)

type runFlags struct {
	targetFlags
	session                 string
	images                  []string
	continues, json, stream bool
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [PROMPT] [-- COMMAND ARG...]",
		Short: "Run one prompt, and stream its answer",
		Long: `Run one prompt, given as an argument or on stdin. Replies go to stdout, word by
word on a terminal and otherwise as each ends. Tool activity goes to stderr.

It needs DEEPSEEK_API_KEY, unless DEEPSEEK_BASE_URL names a server on this machine.
The default runtime is the bundled one. --runtime dsh is the official one, with its
own agent. A command after -- is any other runtime.`,
		Example: `  troupe run "What does this repository do?"
  troupe run --runtime dsh "Fix the failing test."
  troupe run --session review < prompt.txt
  troupe run --fake --json hello`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("session") && f.session == "" {
				return usagef("--session is empty") // an unset shell variable must not lose the conversation
			}
			if f.continues && f.session != "" {
				return usagef("give --continue or --session, not both")
			}
			words, command := splitAtDash(cmd, args)
			return f.run(cmd.Context(), a, words, command)
		},
	}
	cmd.Flags().StringVar(&f.session, "session", "", "start or continue the conversation `ID`")
	cmd.Flags().BoolVar(&f.continues, "continue", false, "continue the workspace's latest saved conversation")
	cmd.Flags().StringArrayVar(&f.images, "image", nil, "add a PNG, JPEG, WebP or GIF `FILE` to the prompt (repeatable)")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the result as one line of JSON, in place of the stream")
	cmd.Flags().BoolVar(&f.stream, "stream", false, "print replies word by word to a pipe or a file too, also those that break off and start again")
	f.register(cmd)
	return cmd
}

func (f *runFlags) run(ctx context.Context, a *app, words, command []string) (err error) {
	if err := f.check(command); err != nil {
		return err
	}
	if err := f.needPrice(""); err != nil {
		return err
	}
	if err := f.runtime.choice.checkPatches(f.runtime.writable(f.runtime.workspace())); err != nil {
		return err
	}
	if f.continues && (f.cluster.chosen() || f.runtime.usesStock(command)) {
		return usagef("--continue is for the bundled runtime or dsh on this machine: name the conversation with --session")
	}
	images, err := readImages(a, f.images)
	if err != nil {
		return a.inputError(err)
	}
	job := jobs.Job{Session: f.session}
	if job.Prompt, err = readPrompt(a, words); err == nil {
		err = job.Check()
	}
	if err != nil {
		return a.inputError(err)
	}
	target, err := f.open(a, command, 1)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.close()) }()

	run, opts := target.Run, append(target.agent.options(""), harness.WithoutHistory(), harness.WithBlocks(images...))
	if f.continues {
		if f.session, err = latestSession(ctx, target.saved, f.runtime.workspace()); err != nil {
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
	lost := target.agent.lost
	defer context.AfterFunc(lost, func() { cancel(context.Cause(lost)) })()

	// With a schema the answer is the value, and stdout gets nothing else.
	_, onTerminal := a.stdout.(*console)
	out := &printer{ctx: ctx, cancel: cancel, app: a, quiet: f.json || f.agent.schema != nil, stream: f.stream || onTerminal}
	began := time.Now()
	result, err := batch.Within(ctx, f.timeout, func(ctx context.Context) (*harness.Result, error) {
		return run(ctx, job.Prompt, append(opts, harness.WithObserver(out.show))...)
	})
	out.ctx = context.WithoutCancel(ctx) // a cancelled run's result must be printed too
	out.endReply()
	outcome := batch.NewOutcome(result, err, began)
	outcome.Steps, outcome.Cost = out.steps, f.prices[""].Cost(outcome.Usage)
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
		a.stderr.printf("%s", describeSpending(outcome.Spending()))
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	return cmp.Or(out.err, err)
}

// latestSession returns the id of the conversation that was last updated, of those that work in dir.
func latestSession(ctx context.Context, saved conversations, dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	all, err := allSessions(ctx, saved, "")
	if err != nil {
		return "", err
	}
	resolved := disk.Resolve(dir)
	for _, info := range all {
		if info.Workspace != "" && disk.Resolve(info.Workspace) == resolved {
			return info.ID, nil
		}
	}
	return "", fmt.Errorf("no saved conversation works in %s: start one with --session", dir)
}

func readImages(a *app, paths []string) (images []harness.Block, err error) {
	for _, path := range paths {
		image, err := interruptibly(a.draining, func() (harness.Block, error) { return readImage(path) })
		if err != nil {
			return nil, fmt.Errorf("--image %s: %w", path, err)
		}
		images = append(images, image)
	}
	return images, nil
}

func readImage(path string) (none harness.Block, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return none, errors.Unwrap(err) // without the path
	}
	defer file.Close() //nolint:errcheck // it was only read
	data, err := io.ReadAll(io.LimitReader(file, model.MaxImageBytes+1))
	if err != nil {
		return none, err
	}
	checked, err := model.AppendImage(nil, data)
	if err != nil {
		return none, err
	}
	return harness.Image(checked[0].MIMEType, data), nil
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
