// Package tool holds the built-in tools of the bundled runtime.
package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/troupe/troupe/wire"
)

// MaxOutput is about 64,000 tokens.
const MaxOutput = 256 << 10

// Clip bounds a result for the model.
func Clip(text string) string {
	if len(text) > MaxOutput {
		text = fmt.Sprintf("%s\n[output truncated: it had %d bytes]", text[:MaxOutput], len(text))
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// A Tool is what the model is told, and the code behind it.
type Tool struct {
	wire.Tool
	// ReadOnly means that a call changes nothing.
	ReadOnly bool
	// Run returns the tool's output for the agent of a session. The text of an error goes to the model too.
	Run func(ctx context.Context, w *Workspace, sessionID, arguments string) (Output, error)
}

// define makes a tool whose parameters are the fields of Args.
func define[Args any](name, description string, readOnly bool, run func(context.Context, *Workspace, string, Args) (Output, error)) *Tool {
	schema, err := jsonschema.For[Args](nil)
	if err != nil {
		panic(err) // Args is one of this package's own types
	}
	schema.AdditionalProperties = nil // models add arguments of their own, which do no harm
	parameters, err := json.Marshal(schema)
	if err != nil {
		panic(err)
	}
	return &Tool{
		Tool: wire.Tool{Name: name, Description: description, Parameters: parameters}, ReadOnly: readOnly,
		Run: func(ctx context.Context, w *Workspace, sessionID, arguments string) (Output, error) {
			var args Args
			if err := Decode(arguments, schema.Required, &args); err != nil {
				return Output{}, err
			}
			return run(ctx, w, sessionID, args)
		},
	}
}

// Decode reads a call's arguments into a struct. It takes what models often write, and can mean only
// one thing: null for an argument that is absent, 1.0 for an integer, and a number or a boolean in quotes.
func Decode(arguments string, required []string, into any) error {
	var given map[string]json.RawMessage
	if wire.Decode([]byte(arguments), &given) != nil {
		return errors.New("invalid arguments: they must be a JSON object, with quotes inside strings escaped")
	}
	maps.DeleteFunc(given, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	for _, name := range required {
		if given[name] == nil {
			return fmt.Errorf("invalid arguments: %s is missing", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		set := func(value []byte) bool {
			object, err := json.Marshal(map[string]json.RawMessage{name: value})
			return err == nil && wire.Decode(object, into) == nil
		}
		var unquoted string
		if value := bytes.TrimSuffix(given[name], []byte(".0")); !set(value) && (wire.Decode(value, &unquoted) != nil || !set([]byte(unquoted))) {
			return fmt.Errorf("invalid arguments: %s has the wrong type", name)
		}
	}
	return nil
}
