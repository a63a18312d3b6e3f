//go:build linux

package main

import (
	"context"
	"strings"

	"charm.land/fantasy"
	"charm.land/fantasy/providers/openaicompat"
)

func newFantasy(j job) agent {
	provider := must(openaicompat.New(
		openaicompat.WithBaseURL(j.Launch.BaseURL), openaicompat.WithAPIKey(j.Launch.APIKey), openaicompat.WithHTTPClient(httpClient),
	))
	echo := fantasy.NewAgentTool("echo", echoDescription, func(_ context.Context, in echoInput, _ fantasy.ToolCall) (fantasy.ToolResponse, error) {
		return fantasy.NewTextResponse(in.Text), nil
	})
	model := must(provider.LanguageModel(context.Background(), modelName))
	runner := fantasy.NewAgent(model, fantasy.WithSystemPrompt(instructions), fantasy.WithTools(echo))
	var history []fantasy.Message

	return func(ctx context.Context, prompt string, streamed *strings.Builder) (string, error) {
		result, err := runner.Stream(ctx, fantasy.AgentStreamCall{Prompt: prompt, Messages: history, OnTextDelta: func(_, text string) error {
			streamed.WriteString(text)
			return nil
		}})
		if err != nil {
			return "", err
		}
		if j.Conversation {
			history = append(history, fantasy.NewUserMessage(prompt))
			for _, step := range result.Steps {
				history = append(history, step.Messages...)
			}
		}
		return result.Response.Content.Text(), nil
	}
}
