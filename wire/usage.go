package wire

// Usage counts tokens. InputTokens and the two cache counts do not overlap.
// ReasoningTokens is included in OutputTokens.
type Usage struct {
	InputTokens      int `json:"inputTokens"`
	OutputTokens     int `json:"outputTokens"`
	CacheReadTokens  int `json:"cacheReadTokens,omitzero"`
	CacheWriteTokens int `json:"cacheWriteTokens,omitzero"`
	ReasoningTokens  int `json:"reasoningTokens,omitzero"`
	// Estimated means that some of these tokens were estimated from the length of
	// the text, because the server did not report them.
	Estimated bool `json:"estimated,omitzero"`
}

// Total counts all input and output tokens.
func (u Usage) Total() int {
	return u.InputTokens + u.CacheReadTokens + u.CacheWriteTokens + u.OutputTokens
}

// Plus returns the sum of u and v.
func (u Usage) Plus(v Usage) Usage {
	u.InputTokens += v.InputTokens
	u.OutputTokens += v.OutputTokens
	u.CacheReadTokens += v.CacheReadTokens
	u.CacheWriteTokens += v.CacheWriteTokens
	u.ReasoningTokens += v.ReasoningTokens
	u.Estimated = u.Estimated || v.Estimated
	return u
}
