package model

import (
	"io"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestTheMessagesURL(t *testing.T) {
	const deepSeek = "https://api.deepseek.com/anthropic/v1/messages"
	for base, want := range map[string]string{
		"":                                      deepSeek,
		"https://api.deepseek.com/v1":           deepSeek,
		"https://api.deepseek.com/anthropic/":   deepSeek,
		"https://api.deepseek.com/anthropic/v1": deepSeek,
		"http://model.test":                     "http://model.test/v1/messages",
		"http://model.test/api/v1/?v=2":         "http://model.test/api/v1/messages?v=2",
		"http://model.test/anthropic":           "http://model.test/anthropic/v1/messages",
	} {
		target, _ := newTarget(messages.Endpoint{BaseURL: base, APIKey: testKey}, messagesURL, nil)
		must.Equal(t, target.url.String(), want)
	}
}

func TestAnImageIsNotEstimatedByItsBytes(t *testing.T) {
	image := `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"` + strings.Repeat("A", 1<<20) + `"}}`
	tokens := must.Get(ParseMessagesBody([]byte(`{"messages":[{"content":[` + image + "," + image + `]}]}`))).tokens
	must.True(t, 2048 < tokens && tokens < 2100, "%d tokens", tokens)
}

func TestTheUsageOfARelayedReply(t *testing.T) {
	for _, c := range []struct {
		name, start, end string
		want             wire.Usage
	}{
		{"none", `null`, `null`, wire.Usage{InputTokens: 4, OutputTokens: 2, Estimated: true}},
		{"a placeholder for the output", `{"input_tokens":9,"output_tokens":1}`, `{}`, wire.Usage{InputTokens: 9, OutputTokens: 2, Estimated: true}},
		{"no input at the end", `{"input_tokens":9}`, `{"input_tokens":0,"output_tokens":7}`, wire.Usage{InputTokens: 9, OutputTokens: 7}},
		{
			"all at the end", `{"input_tokens":9}`, `{"input_tokens":1,"cache_read_input_tokens":2,"cache_creation_input_tokens":3,"output_tokens":7}`,
			wire.Usage{InputTokens: 1, CacheReadTokens: 2, CacheWriteTokens: 3, OutputTokens: 7},
		},
	} {
		scripted(t, c.name, func(f *fixture) {
			var got wire.Usage
			call := &Relayed{Body: must.Get(ParseMessagesBody([]byte(`{"stream":true}`)))}
			_, err := f.client.Relay(f.Context(), f.endpoint, call, io.Discard, Hooks{Usage: func(u wire.Usage, _ bool) { got = u }})
			must.OK(f, err)
			must.Equal(f, got, c.want)
		}, stream(
			`{"type":"message_start","message":{"usage":`+c.start+`}}`,
			`{"type":"content_block_delta","delta":{"text":"12345678"}}`,
			`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":`+c.end+`}`,
			`{"type":"message_stop"}`,
		))
	}
}
