package actors

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
)

// checkRun reports why no runtime under cfg could serve run.
func checkRun(cfg *Config, run *messages.Run) error {
	const receiptOverhead = 1 << 10 // what the runtime adds when it echoes the prompt
	if run.Query != nil {
		return orBackground(run.Context).Err()
	}
	size, err := run.Check()
	if err == nil && size+receiptOverhead > cfg.Limits.FrameBytes {
		err = fmt.Errorf("%w: prompt of %d bytes is %w", messages.ErrInvalid, size, &messages.LimitError{Limit: "Limits.FrameBytes", Max: cfg.Limits.FrameBytes})
	}
	return cmp.Or(err, orBackground(run.Context).Err())
}

// replyRunDone ends a run for its caller.
func replyRunDone(to caller[messages.RunDone], done *messages.RunDone) {
	if live := done.Run.Live; live != nil {
		live.End(io.EOF)
	}
	to.reply(done)
}

// blamesRuntime reports whether a run's error is the runtime's own fault, and not the model's or the caller's.
func blamesRuntime(err error) bool {
	if turn, ok := errors.AsType[*messages.TurnError](err); ok {
		return turn.Code == "UNKNOWN" // upstream's code for an exception that is not a model's
	}
	return driver.IsRefusal(err) || messages.ErrorKind(err) == "timeout"
}
