package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/store"
)

func showCommand(a *app) *cobra.Command {
	var f sessionsFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Print a conversation's prompts, replies and tool calls",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, ids []string) error {
			format := readableMessage
			if asJSON {
				format = func(m harness.Message) []byte { return batch.JSONLine(batch.NewMessage(m)) }
			}
			return f.with(a, func(ctx context.Context, saved conversations) error {
				return showSession(ctx, a, saved, ids[0], format)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each message")
	f.register(cmd)
	return cmd
}

func showSession(ctx context.Context, a *app, saved conversations, id string, format func(harness.Message) []byte) error {
	if id == "" {
		return noSession(id)
	}
	history, err := saved.history(ctx, id)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, harness.ErrInvalid) {
		return noSession(id)
	} else if err != nil {
		return err
	}
	for _, m := range history {
		// One write for each, since a console would spoil a character that is split over two.
		if _, err := a.stdout.Write(format(m)); err != nil {
			return err
		}
	}
	return nil
}

// readableMessage indents all but its heading, so that no text can pass for another message.
func readableMessage(m harness.Message) []byte {
	role := m.Role
	if m.IsError {
		role += " (error)"
	}
	parts := []string{m.Text}
	if len(m.Images) > 0 {
		parts = append(parts, fmt.Sprintf("[%d images]", len(m.Images)))
	}
	for _, call := range m.ToolCalls {
		parts = append(parts, "→ "+call.Name+" "+call.Arguments)
	}
	return []byte(indented(m.Time.Local().Format(time.DateTime)+"  "+role, parts...))
}
