package batch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
)

// A Row is one line of the results. Its paths are relative to the results file.
type Row struct {
	ID jobs.ID `json:"id"`
	Outcome
	MovedFrom  jobs.ID         `json:"moved_from,omitzero"` // the id of the row that this is a copy of
	Attempts   int             `json:"attempts,omitzero"`
	Setup      *isolate.Result `json:"setup,omitzero"` // only one that failed
	Check      *isolate.Result `json:"check,omitzero"`
	Patch      string          `json:"patch,omitzero"`
	Transcript string          `json:"transcript,omitzero"`
	Repeat     int             `json:"repeat,omitzero"`
	Workspace  string          `json:"workspace,omitzero"` // only one of its own
	Input      jsontext.Value  `json:"input,omitzero"`
	Settings   Settings        `json:"settings,omitzero"`
	JobHash    string          `json:"job_hash"`
}

// ParseRow reads one line of the results.
func ParseRow(line []byte) (row Row, err error) {
	if err = json.Unmarshal(line, &row, lenient); err == nil && (row.ID.String() == "" || row.JobHash == "") {
		err = errors.New("not a row")
	}
	return row, err
}

// An Outcome is how a run ended. With an error, the other fields hold the partial result.
type Outcome struct {
	Response     string         `json:"response"`
	Value        jsontext.Value `json:"value,omitzero"`
	FinishReason string         `json:"finish_reason"`
	Spending
	Steps      int       `json:"steps,omitzero"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	DurationMS int64     `json:"duration_ms"`
	Model      string    `json:"model,omitzero"`
	Node       string    `json:"node,omitzero"`
	SessionID  string    `json:"session_id,omitzero"`
	Error      string    `json:"error,omitzero"`
	ErrorKind  string    `json:"error_kind,omitzero"`
	NotSent    bool      `json:"not_sent,omitzero"`
}

// NewOutcome describes what a run has just returned.
func NewOutcome(result *harness.Result, err error, began time.Time) Outcome {
	o := Outcome{StartedAt: timestamp(began), DurationMS: time.Since(began).Milliseconds()}
	if result != nil {
		o.Response, o.Value, o.FinishReason = result.FinalResponse, jsontext.Value(result.Value), result.FinishReason
		o.Usage, o.Model, o.Node, o.SessionID = Usage(result.Usage), result.Model, result.Node, result.SessionID
	}
	if err != nil {
		o.Error, o.ErrorKind, o.NotSent = err.Error(), errorKind(err), errors.Is(err, harness.ErrNotSent)
	}
	return o
}

func timestamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// The kinds of error that a batch adds to those of [harness.ErrorKind].
const (
	kindSkipped = "skipped" // an earlier job of its session failed
	kindStopped = "stopped" // the batch halted while it ran
	kindSetup   = "setup"
	kindPatch   = "patch"
	kindCheck   = "check" // the check could not be run; one that fails is no error
)

// A jobError is an error of one of those kinds.
type jobError struct {
	kind string
	error
}

func (e jobError) Unwrap() error { return e.error }

func errorKind(err error) string {
	if own, ok := errors.AsType[jobError](err); ok {
		return own.kind
	}
	return harness.ErrorKind(err)
}

// lenient lets through what a model may write in a value.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// JSONLine encodes v as one line. Beyond what JSON requires, it escapes all control characters,
// which a terminal would act on, and U+2028 and U+2029, which some languages treat as line breaks.
func JSONLine(v any) []byte {
	encoded, _ := json.Marshal(v, lenient, jsontext.EscapeForJS(true), json.Deterministic(true)) // the command's types always marshal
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

func (u Usage) plus(v Usage) Usage { return Usage(harness.Usage(u).Plus(harness.Usage(v))) }

// A Price is what a million tokens cost, in the user's currency.
type Price struct{ Input, CachedInput, Output float64 }

// ParsePrice reads "INPUT,CACHED,OUTPUT".
func ParsePrice(text string) (p Price, err error) {
	_, err = fmt.Sscanf(strings.ReplaceAll(text, ",", " , ")+"\n", "%g , %g , %g\n", &p.Input, &p.CachedInput, &p.Output)
	if valid := min(p.Input, p.CachedInput, p.Output) >= 0 && max(p.Input, p.CachedInput, p.Output) < 1e12; err != nil || !valid { // NaN is not valid
		return p, fmt.Errorf("give three prices, for input, cached input and output, not %q", text)
	}
	return p, nil
}

// Of returns u with its cost, which is unknown if p is nil.
func (p *Price) Of(u Usage) Spending {
	if p == nil {
		return Spending{Usage: u}
	}
	millionths := float64(u.InputTokens+u.CacheWriteTokens)*p.Input + float64(u.CacheReadTokens)*p.CachedInput + float64(u.OutputTokens)*p.Output
	return Spending{u, new(math.Round(millionths*1e3) / 1e9)} // so that a row shows no floating-point noise
}

// Spending is a number of tokens, and what those that have a price cost.
type Spending struct {
	Usage Usage    `json:"usage"`
	Cost  *float64 `json:"cost,omitzero"` // nil if none has a price
}

// Plus returns the sum of s and t.
func (s Spending) Plus(t Spending) Spending {
	sum := Spending{s.Usage.plus(t.Usage), cmp.Or(s.Cost, t.Cost)}
	if s.Cost != nil && t.Cost != nil {
		sum.Cost = new(*s.Cost + *t.Cost)
	}
	return sum
}
