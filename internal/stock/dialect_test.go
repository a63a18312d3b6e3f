package stock

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestReadResume(t *testing.T) {
	refusal := func(message string) error { return &messages.RPCError{Code: wire.CodeInternal, Message: message} }
	for _, test := range []struct {
		err     error
		want    resumeOutcome
		support int32
	}{
		{nil, resumed, supportPresent},
		{refusal("SDK session is already open or opening: s"), resumeBegun, supportPresent},
		{refusal(`session "s" is already owned by an active write handle`), resumeLocked, supportPresent},
		{refusal(`session "s": stored log is corrupt: Error: empty or header-less Zstandard session log`), resumeImpossible, supportPresent},
		{refusal(`session "s" not found`), resumeNoLog, supportPresent},
		{refusal(`session "s" belongs to a subagent`), resumeImpossible, supportPresent},
		{refusal("corrupt session log: header line is not valid JSON"), resumeImpossible, supportPresent},
		{refusal("EMFILE: too many open files, open '/state/s/session.jsonl'"), resumeFailed, supportPresent},
		// A path holds the session's id, which may say anything.
		{refusal("EIO: i/o error, open '/state/corrupt session log/session.jsonl'"), resumeFailed, supportPresent},
		{refusal("unknown DeepSeek Harness SDK runtime method: session/resume"), resumeUnsupported, supportAbsent},
		{&messages.RPCError{Code: wire.CodeMethodNotFound}, resumeUnsupported, supportAbsent},
		{&messages.RequestTimeoutError{}, resumeUnanswered, supportUnknown},
	} {
		d := new(Runtime)
		got := d.readResume(test.err)
		must.True(t, got == test.want, "%v reads as outcome %d, want %d", test.err, got, test.want)
		must.True(t, d.resume.Load() == test.support, "%v teaches support %d, want %d", test.err, d.resume.Load(), test.support)
	}
}
