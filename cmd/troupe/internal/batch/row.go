package batch

import (
	"errors"
	"fmt"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/harness"
)

// A Row is one line of the results.
type Row struct {
	ID ID `json:"id"`
	Outcome
	JobHash string `json:"job_hash"`
}

// An Outcome is how a run ended. With an error, the other fields hold the partial result.
type Outcome struct {
	Response     string `json:"response"`
	FinishReason string `json:"finish_reason"`
	Usage        Usage  `json:"usage"`
	DurationMS   int64  `json:"duration_ms"`
	SessionID    string `json:"session_id,omitzero"`
	Error        string `json:"error,omitzero"`
	ErrorKind    string `json:"error_kind,omitzero"`
	NotSent      bool   `json:"not_sent,omitzero"`
}

// Usage is [harness.Usage], with snake_case JSON names like the rest of a row.
type Usage struct {
	InputTokens      int  `json:"input_tokens"`
	OutputTokens     int  `json:"output_tokens"`
	CacheReadTokens  int  `json:"cache_read_tokens,omitzero"`
	CacheWriteTokens int  `json:"cache_write_tokens,omitzero"`
	ReasoningTokens  int  `json:"reasoning_tokens,omitzero"`
	Estimated        bool `json:"estimated,omitzero"`
}

// Total counts all input and output tokens.
func (u Usage) Total() int { return harness.Usage(u).Total() }

// NewOutcome describes what a run returned.
func NewOutcome(result *harness.Result, err error, took time.Duration) Outcome {
	o := Outcome{DurationMS: took.Milliseconds()}
	if result != nil {
		o.Response, o.FinishReason, o.Usage, o.SessionID = result.FinalResponse, result.FinishReason, Usage(result.Usage), result.SessionID
	}
	if err != nil {
		o.Error, o.ErrorKind, o.NotSent = err.Error(), harness.ErrorKind(err), errors.Is(err, harness.ErrNotSent)
	}
	return o
}

// JSONLine encodes v as one line. Beyond what JSON requires, it escapes all control characters,
// which a terminal would act on, and U+2028 and U+2029, which some languages treat as line breaks.
func JSONLine[T Row | Outcome | Message](v T) []byte {
	encoded, _ := json.Marshal(v, jsontext.AllowInvalidUTF8(true), jsontext.EscapeForJS(true)) // these types always marshal
	line := make([]byte, 0, len(encoded)+1)
	start := 0
	for i, r := range string(encoded) {
		if unicode.IsControl(r) {
			line = fmt.Appendf(append(line, encoded[start:i]...), `\u%04x`, r)
			start = i + len(string(r))
		}
	}
	return append(append(line, encoded[start:]...), '\n')
}
