package main

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
)

type runFlags struct {
	targetFlags
	session      string
	json, stream bool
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
			words, command := splitAtDash(cmd, args)
			return f.run(cmd.Context(), a, words, command)
		},
	}
	cmd.Flags().StringVar(&f.session, "session", "", "start or continue the conversation `ID`")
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

	run, opts := target.Run, append(target.agent.options(""), harness.WithoutHistory())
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
