package actors

import (
	"errors"
	"io"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
)

// checkRun reports why no runtime under cfg could serve run.
func checkRun(cfg *Config, run *messages.Run) error {
	if run.Query == nil {
		if err := run.CheckWithin(cfg.Limits.FrameBytes); err != nil {
			return err
		}
	}
	return orBackground(run.Context).Err()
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
