//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// newOpenAI has a loop of its own, since the library is only a client.
func newOpenAI(j job) agent {
	client := openai.NewClient(option.WithBaseURL(j.Launch.BaseURL), option.WithAPIKey(j.Launch.APIKey), option.WithHTTPClient(httpClient))
	tools := []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
		Name: "echo", Description: openai.String(echoDescription),
		Parameters: openai.FunctionParameters{
			"type": "object", "properties": map[string]any{"text": map[string]any{"type": "string"}}, "required": []string{"text"},
		},
	})}
	history := []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(instructions)}

	return func(ctx context.Context, prompt string, streamed *strings.Builder) (string, error) {
		params := openai.ChatCompletionNewParams{
			Model: modelName, Tools: tools, Messages: append(slices.Clip(history), openai.UserMessage(prompt)),
			StreamOptions: openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
		}
		for {
			var reply openai.ChatCompletionAccumulator
			stream := client.Chat.Completions.NewStreaming(ctx, params)
			for stream.Next() {
				chunk := stream.Current()
				reply.AddChunk(chunk)
				streamed.WriteString(chunk.Choices[0].Delta.Content)
			}
			if err := errors.Join(stream.Err(), stream.Close()); err != nil {
				return "", err
			}
			message := reply.Choices[0].Message
			params.Messages = append(params.Messages, message.ToParam())
			if len(message.ToolCalls) == 0 {
				if j.Conversation {
					history = params.Messages
				}
				return message.Content, nil
			}
			for _, call := range message.ToolCalls {
				var in echoInput
				if err := json.Unmarshal([]byte(call.Function.Arguments), &in); err != nil {
					return "", err
				}
				params.Messages = append(params.Messages, openai.ToolMessage(in.Text, call.ID))
			}
		}
	}
}
