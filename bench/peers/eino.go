//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/components/tool/utils"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/flow/agent/react"
	"github.com/cloudwego/eino/schema"
)

type streamedKey struct{}

// newEino uses the ReAct agent, whose graph is compiled once.
func newEino(j job) agent {
	ctx := context.Background()
	model := must(openai.NewChatModel(ctx, &openai.ChatModelConfig{BaseURL: j.Launch.BaseURL, APIKey: j.Launch.APIKey, Model: modelName, HTTPClient: httpClient}))
	echo := must(utils.InferTool("echo", echoDescription, func(_ context.Context, in echoInput) (string, error) { return in.Text, nil }))
	runner := must(react.NewAgent(ctx, &react.AgentConfig{
		ToolCallingModel: model, ToolsConfig: compose.ToolsNodeConfig{Tools: []tool.BaseTool{echo}}, MaxStep: 100,
		// The default looks only at the first chunk, and text comes before a call. Since this
		// reads every reply as it comes, it also passes the text on.
		StreamToolCallChecker: func(ctx context.Context, reply *schema.StreamReader[*schema.Message]) (bool, error) {
			return readReply(reply, ctx.Value(streamedKey{}).(*strings.Builder))
		},
	}))
	history := []*schema.Message{schema.SystemMessage(instructions)}

	return func(ctx context.Context, prompt string, streamed *strings.Builder) (string, error) {
		messages := append(slices.Clip(history), schema.UserMessage(prompt))
		reply, err := runner.Stream(context.WithValue(ctx, streamedKey{}, streamed), messages)
		if err != nil {
			return "", err
		}
		var answer strings.Builder
		_, err = readReply(reply, &answer)
		if j.Conversation {
			history = append(messages, schema.AssistantMessage(answer.String(), nil)) //nolint:gocritic // messages is not used again
		}
		return answer.String(), err
	}
}

func readReply(reply *schema.StreamReader[*schema.Message], text *strings.Builder) (callsTool bool, err error) {
	defer reply.Close()
	for {
		chunk, err := reply.Recv()
		if errors.Is(err, io.EOF) {
			return callsTool, nil
		} else if err != nil {
			return false, err
		}
		text.WriteString(chunk.Content)
		callsTool = callsTool || len(chunk.ToolCalls) > 0
	}
}
