package actors

import (
	"cmp"
	"fmt"
	"io"

	"github.com/troupe/troupe/messages"
)

// checkRun reports why no runtime under cfg could serve run.
func checkRun(cfg *Config, run *messages.Run) error {
	const receiptOverhead = 1 << 10 // what the runtime adds when it echoes the prompt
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
