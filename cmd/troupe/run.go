package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

type runFlags struct {
	targetFlags
	session string
	json    bool
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [PROMPT] [-- COMMAND ARG...]",
		Short: "Run one prompt, and stream its answer",
		Long: `Run one prompt, given as an argument or on stdin. The answer streams to stdout,
and tool activity goes to stderr.

The bundled runtime needs Node and DEEPSEEK_API_KEY. A command after -- replaces it.`,
		Example: `  troupe run "What does this repository do?"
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
	f.register(cmd)
	return cmd
}

func (f *runFlags) run(ctx context.Context, a *app, words, command []string) (err error) {
	job := batch.Job{Session: f.session}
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

	run, opts := target.Run, []harness.RunOption{harness.WithoutHistory()}
	if f.session != "" {
		if run = target.Session(f.session).Run; target.moveTo != "" {
			opts = append(opts, harness.WithWorkingDir(target.moveTo))
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out := &printer{ctx: ctx, cancel: cancel, app: a, quiet: f.json}
	began := time.Now()
	result, err := batch.Within(ctx, f.timeout, func(ctx context.Context) (*harness.Result, error) {
		return run(ctx, job.Prompt, append(opts, harness.WithObserver(out.show))...)
	})
	out.endLine()
	if f.json {
		// This write ignores ctx, because a cancelled run's result must be printed too.
		_, out.err = a.stdout.Write(batch.JSONLine(batch.NewOutcome(result, err, time.Since(began))))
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
	text, err := interruptibly(a.draining, func() (string, error) { return batch.ReadText(a.stdin) })
	return strings.TrimRight(text, "\r\n"), err
}

// A printer shows a run as it goes: replies on stdout, and activity on stderr.
type printer struct {
	*app
	ctx    context.Context
	cancel func()
	quiet  bool // do not print replies

	midLine bool
	err     error // the first error from writing to stdout
}

func (p *printer) show(u harness.Update) {
	if u.Text != "" && !p.quiet {
		p.write(u.Text)
	}
	event := u.Notification.Event
	if u.Root && (event.Type == wire.EventAssistantMessage || event.Type == wire.EventRetry) {
		p.endLine()
	}
	line := activity(u.Notification)
	if line == "" {
		return
	}
	if !u.Root {
		line = "  subagent " + line
	}
	if _, shared := p.stdout.(*console); shared {
		p.endLine()
	}
	p.stderr.printf("%s", line)
}

func activity(n harness.Notification) string {
	if wait, ok := n.ModelWait(); ok {
		return "… " + oneLine(describeWait(wait))
	}
	event := n.Event
	if call, ok := event.ToolCall(); ok {
		return "→ " + oneLine(call.Name+" "+call.Arguments)
	}
	switch result, ok := event.ToolResult(); {
	case ok && result.IsError:
		return "✗ " + oneLine(result.Text)
	case ok:
		return "← " + oneLine(result.Text)
	case event.Type == wire.EventRetry:
		return "↻ the model call failed, and its reply starts again"
	}
	return ""
}

func describeWait(wait wire.ModelWait) string {
	text := "waiting for the model"
	if delay := wait.Delay.Round(100 * time.Millisecond); delay > 0 {
		text = fmt.Sprintf("waiting %v for the model", delay)
	}
	switch {
	case wait.Status != 0:
		return fmt.Sprintf("%s: attempt %d failed with %s (HTTP %d)", text, wait.Attempt, wait.Code, wait.Status)
	case wait.Code != "":
		return fmt.Sprintf("%s: attempt %d failed with %s", text, wait.Attempt, wait.Code)
	}
	return text + ": calls are being paced"
}

// write prints text. If that fails, it cancels the run, since nobody is reading the answer.
func (p *printer) write(text string) {
	if p.err != nil {
		return
	}
	p.midLine = !strings.HasSuffix(text, "\n")
	if _, err := interruptibly(p.ctx, func() (int, error) { return io.WriteString(p.stdout, text) }); err != nil {
		p.err = cmp.Or(context.Cause(p.ctx), fmt.Errorf("printing the answer: %w", err))
		p.cancel()
	}
}

func (p *printer) endLine() {
	if p.midLine {
		p.write("\n")
	}
}
