package model

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestAPrefixNeverChangesARequest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	message := func() Message {
		content := []Block{
			{Type: BlockText, Text: pick("a", "b", strings.Repeat("\"\xff", minPrefix/4))},
			{Type: BlockReasoning, Text: pick("", "r")},
			{Type: pick(BlockToolCall, BlockToolResult), ID: pick("1", "2"), Name: pick("f", "g"), ToolCallID: pick("1", "2")},
		}
		return Message{Role: pick(roleUser, roleAssistant), Content: content[:1+random.IntN(3)]}
	}
	var prefix Prefix
	var history []Message
	reused := 0
	for range 1000 {
		switch at := random.IntN(len(history) + 1); {
		case len(history) > 20:
			history = slices.Clone(history[:at])
		case at < len(history) && random.IntN(2) == 0:
			history = slices.Clone(history)
			history[at] = message()
		default:
			history = append(history, message())
		}
		kept, plain := draftOf(&Request{Messages: history, Prefix: &prefix}), draftOf(&Request{Messages: history})
		if random.IntN(10) == 0 {
			kept.omitted, plain.omitted = fieldReasoningContent, fieldReasoningContent
		}
		must.True(t, bytes.Equal(encodeDraft(kept), encodeDraft(plain)), "the requests of %d messages differ", len(history))
		if len(prefix.ends) > 0 {
			reused++
		}
	}
	must.True(t, reused > 500, "only %d requests had a prefix", reused)
}
