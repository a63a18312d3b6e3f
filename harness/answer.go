package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/troupe/troupe/internal/schema"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/wire"
)

// RunAs runs prompt on r, which is a [Harness], a [Session] or a cluster's client, and
// returns the answer as a T. The schema comes from T, as for [NewTool]. See [WithSchema].
func RunAs[T any](ctx context.Context, r interface {
	Run(ctx context.Context, prompt string, opts ...RunOption) (*Result, error)
}, prompt string, opts ...RunOption,
) (value T, result *Result, err error) {
	described, err := schema.For[T]()
	typed := withAnswer(described, err, func(value json.RawMessage) error {
		_, err := schema.Decode[T](value)
		return err
	})
	if result, err = r.Run(ctx, prompt, append(slices.Clip(opts), typed)...); err == nil {
		value, err = schema.Decode[T](result.Value)
	}
	return value, result, err
}

// WithSchema has the run answer with a value that passes a JSON Schema, in Result.Value. An invalid or
// missing value goes back to the model three times, and then the run fails with [ErrInvalidAnswer].
func WithSchema(jsonSchema json.RawMessage) RunOption {
	parsed, err := schema.Parse(jsonSchema)
	return withAnswer(parsed, err, func(json.RawMessage) error { return nil })
}

// An answerType is what a run's value must be.
type answerType struct {
	schema *schema.Schema
	check  func(json.RawMessage) error // of what the schema cannot say, such as a date's format
}

func withAnswer(described *schema.Schema, err error, check func(json.RawMessage) error) RunOption {
	if err != nil {
		return func(o *runOptions) { o.err = errors.Join(o.err, fmt.Errorf("the answer's schema: %w", err)) }
	}
	parameters := described.AsParameters()
	return func(o *runOptions) {
		o.Answer, o.ValueSchema, o.answer = parameters, described.JSON, &answerType{described, check}
	}
}

// accept answers [wire.MethodCallerAnswer], and keeps the value if it is valid.
func (a *answerType) accept(params json.RawMessage, kept *atomic.Pointer[json.RawMessage]) (any, error) {
	var request wire.ToolRequest
	if err := wire.Decode(params, &request); err != nil {
		return nil, err
	}
	value := json.RawMessage(request.Arguments)
	if request.Name == wire.AnswerTool { // and not the text of a reply
		value = a.schema.FromArguments(value)
	}
	err := a.schema.Validate(value)
	if err == nil {
		err = a.check(value)
	}
	if err != nil {
		return nil, errors.New(tool.Clip("invalid answer: " + err.Error()))
	}
	kept.Store(&value)
	return "accepted", nil
}
