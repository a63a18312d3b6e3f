package messages

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/troupe/troupe/wire"
)

// The values of an agent's ToolChoice, beside the name of a tool.
const (
	ToolChoiceAuto     = "auto"
	ToolChoiceNone     = "none"
	ToolChoiceRequired = "required"
)

// ForcesCall reports whether a ToolChoice makes the model call a tool.
func ForcesCall(choice string) bool {
	return choice != "" && choice != ToolChoiceAuto && choice != ToolChoiceNone
}

// reservedFields are those of a request's body that Troupe depends on, or has a setting for.
var reservedFields = strings.Fields(`model messages tools tool_choice functions function_call stream stream_options n
	max_tokens max_completion_tokens reasoning_effort temperature top_p seed`)

// ShapesCalls reports whether the agent has a setting or a hook that needs the bundled runtime.
func (a *Agent) ShapesCalls() bool {
	return a.Temperature != nil || a.TopP != nil || a.Seed != nil || a.ToolChoice != "" ||
		len(a.Extra) > 0 || len(a.Fallbacks) > 0 || a.AroundModel != nil || a.AroundTool != nil
}

func (a *Agent) checkSettings() error {
	for name := range a.Extra {
		// Servers that are written in Go read a name in any case.
		if slices.ContainsFunc(reservedFields, func(field string) bool { return strings.EqualFold(field, name) }) {
			return fmt.Errorf("the agent's Extra has the field %q, which Troupe sets", name)
		}
	}
	isChosen := func(t wire.Tool) bool { return a.ToolChoice == ToolChoiceRequired || a.ToolChoice == t.Name }
	switch {
	case !isWithin(a.Temperature, math.MaxFloat64):
		return errors.New("the agent's Temperature is not a number from 0 up")
	case !isWithin(a.TopP, 1):
		return errors.New("the agent's TopP is not a number from 0 to 1")
	case ForcesCall(a.ToolChoice) && !slices.ContainsFunc(a.Tools, isChosen):
		return fmt.Errorf("the agent has no tool for its ToolChoice %q", a.ToolChoice)
	}
	return nil
}

func isWithin(setting *float64, most float64) bool {
	return setting == nil || 0 <= *setting && *setting <= most
}

// A Fallback is a model that answers when those before it are down or overloaded.
type Fallback struct {
	// Model is empty for the agent's.
	Model string `json:"model,omitempty"`
	// Endpoint is completed from the agent's if it has no BaseURL.
	Endpoint Endpoint `json:"endpoint,omitzero"`
}

func (a *Agent) checkFallbacks() error {
	for i, fallback := range a.Fallbacks {
		e := fallback.Endpoint
		if err := e.Check(); err != nil {
			return fmt.Errorf("the agent's Fallbacks[%d]: %w", i, err)
		}
		// They may be meant for the Config's server, and would go to the agent's.
		if e.BaseURL == "" && a.Endpoint.BaseURL != "" && (e.APIKey != "" || len(e.Headers) > 0) {
			return fmt.Errorf("the agent's Fallbacks[%d] has a key or headers, and no BaseURL to say which server they are for", i)
		}
	}
	return nil
}
