package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/sandbox"
)

const bashDescription = "Runs a bash script and returns its output. Each call starts a new shell in the working directory, " +
	"so cd and variables do not carry over. A last line in brackets reports an exit code other than 0, a signal or a timeout. " +
	"Long output is cut to its end, and the result then names a file that has more of it. " +
	"The script runs in a sandbox that you cannot change: if it refuses something, tell the user rather than try another way."

// commandTimeout is the default, and also the most that the model may ask for. It leaves room for a build or a test suite.
const commandTimeout = 10 * time.Minute

// ErrExitStatus comes with the output of a command that has failed. The tool itself has worked.
var ErrExitStatus = errors.New("the command failed")

type bashArgs struct {
	Command     string  `json:"command" jsonschema:"The script to run."`
	Description string  `json:"description,omitempty" jsonschema:"A few words for the user on what it does."`
	TimeoutMS   float64 `json:"timeoutMs,omitempty" jsonschema:"Stop it after this many milliseconds."`
	Workdir     string  `json:"workdir,omitempty" jsonschema:"The directory to run it in, if not the working directory."`
}

func runBash(ctx context.Context, w *Workspace, _ string, args bashArgs) (string, error) {
	if strings.TrimSpace(args.Command) == "" || args.TimeoutMS < 0 {
		return "", errors.New("invalid arguments: command is empty, or timeoutMs is negative")
	}
	timeout := commandTimeout
	if args.TimeoutMS > 0 {
		timeout = time.Duration(min(args.TimeoutMS*float64(time.Millisecond), float64(timeout)))
	}
	result, err := w.Run(ctx, sandbox.Command{Script: args.Command, Dir: args.Workdir, Timeout: timeout})
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 && ctx.Err() == nil {
		err = ErrExitStatus
	}
	return describe(result, timeout), err
}

// describe writes a command's result for the model, with the markers that upstream's tool uses.
func describe(r sandbox.Result, timeout time.Duration) string {
	text := describeOutput(r.Stdout)
	addLine := func(format string, args ...any) {
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += fmt.Sprintf(format, args...)
	}
	if stderr := describeOutput(r.Stderr); stderr != "" {
		addLine("[stderr]\n%s", stderr)
	}
	text = cmp.Or(text, "(no output)")
	if r.Hint != "" {
		addLine("[sandbox: %s]", r.Hint)
	}
	if r.TimedOut {
		addLine("[timed out after %dms]", timeout.Milliseconds())
	}
	if r.Signal != "" {
		addLine("[killed by signal: %s]", r.Signal)
	} else if r.ExitCode != 0 {
		addLine("[exit code: %d]", r.ExitCode)
	}
	return text
}

func describeOutput(o sandbox.Output) string {
	if !o.Truncated {
		return o.Text
	}
	return fmt.Sprintf("%s\n[output truncated; its start, up to 16 MiB: %s]", o.Text, cmp.Or(o.Path, "(unavailable)"))
}
