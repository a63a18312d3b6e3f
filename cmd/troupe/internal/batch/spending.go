package batch

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/troupe/troupe/harness"
)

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
