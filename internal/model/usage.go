package model

import (
	"cmp"
	"math"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/wire"
)

// A count is a number of tokens. Whatever else a server puts in its place is 0.
type count int

func (c *count) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	value, err := in.ReadValue()
	if n, err := strconv.ParseFloat(string(value), 64); err == nil && 0 <= n && n <= math.MaxInt32 {
		*c = count(n)
	}
	return err
}

// chatUsage is usage as the server reports it.
type chatUsage struct {
	Prompt        count `json:"prompt_tokens"` // the cached ones included
	Completion    count `json:"completion_tokens"`
	CacheHit      count `json:"prompt_cache_hit_tokens"`
	PromptDetails struct {
		Cached     count `json:"cached_tokens"`
		CacheWrite count `json:"cache_write_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning count `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

// A tally holds what is known of an attempt's usage.
type tally struct {
	input    int // estimated
	reported chatUsage
	covered  int // the bytes of output that the report counts
}

// report takes in the usage that came after size bytes of output.
func (t *tally) report(value jsontext.Value, size int) {
	var u chatUsage
	_ = json.Unmarshal(value, &u, lenient) // what could be read stands, and the rest is estimated
	t.take(u, size)
}

func (t *tally) take(u chatUsage, size int) {
	if u.Prompt == 0 && u.Completion == 0 {
		return
	}
	t.reported, t.covered = u, 0
	if u.Completion > 0 {
		t.covered = size
	}
}

func (d *decoder) usage() wire.Usage { return d.tally.usage(d.size, len(d.reasoning.String())) }

// usage is what the server reported, with an estimate of what it did not, after
// size bytes of output, of which reasoning were that.
func (t *tally) usage(size, reasoning int) wire.Usage {
	r := &t.reported
	u := wire.Usage{
		InputTokens:  t.input,
		OutputTokens: int(r.Completion) + tokensIn(size-t.covered),
		Estimated:    r.Prompt == 0 || size > t.covered,
	}
	if r.Prompt > 0 {
		read := min(cmp.Or(r.PromptDetails.Cached, r.CacheHit), r.Prompt)
		written := min(r.PromptDetails.CacheWrite, r.Prompt-read)
		u.InputTokens, u.CacheReadTokens, u.CacheWriteTokens = int(r.Prompt-read-written), int(read), int(written)
	}
	if r.Completion > 0 {
		u.ReasoningTokens = int(min(r.CompletionDetails.Reasoning, r.Completion))
	} else {
		u.ReasoningTokens = tokensIn(reasoning)
	}
	return u
}
