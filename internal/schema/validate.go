package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	// The library that makes schemas from types can validate too, but only with float64.
	// It takes neighbouring 64-bit ids for equal, and 19.99 for no multiple of 0.01.
	validator "github.com/santhosh-tekuri/jsonschema/v6"
)

func compile(parsed any) (*validator.Schema, error) {
	const url = "troupe:///schema"
	compiler := validator.NewCompiler()
	compiler.UseLoader(validator.SchemeURLLoader{}) // the default one reads files
	if err := compiler.AddResource(url, parsed); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(url)
	if invalid, ok := errors.AsType[*validator.SchemaValidationError](err); ok {
		return nil, fmt.Errorf("not a JSON Schema: %w", faults(invalid.Err))
	} else if remote, ok := errors.AsType[*validator.LoadURLError](err); ok {
		return nil, fmt.Errorf("it names the remote schema or unknown draft %s", remote.URL)
	}
	return compiled, err
}

// Validate reports how value fails the schema. It compares numbers exactly.
func (s *Schema) Validate(value json.RawMessage) error {
	decoded, err := decodeExactly(value)
	if err != nil {
		return err
	}
	return faults(s.compiled.Validate(decoded))
}

// faults leaves out the heading of a validation error, which only names the schema's URL.
func faults(err error) error {
	invalid, ok := errors.AsType[*validator.ValidationError](err)
	if !ok || len(invalid.Causes) == 0 {
		return err
	}
	var texts []string
	for _, cause := range invalid.Causes {
		texts = append(texts, cause.Error())
	}
	return errors.New(strings.Join(texts, "; "))
}

func decodeExactly(text json.RawMessage) (any, error) {
	decoded, err := validator.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	} else if hasHugeNumber(decoded) {
		return nil, fmt.Errorf("a number has over %d characters, or an exponent of over three digits", maxNumberLength)
	}
	return decoded, nil
}

// Exact arithmetic on a number past these limits is slow, or makes the validator panic.
const maxNumberLength = 1000

var hugeExponent = regexp.MustCompile(`[eE][+-]?0*[1-9]\d{3}`)

func hasHugeNumber(value any) bool {
	switch value := value.(type) {
	case json.Number:
		return len(value) > maxNumberLength || hugeExponent.MatchString(string(value))
	case []any:
		return slices.ContainsFunc(value, hasHugeNumber)
	case map[string]any:
		return hasHugeNumber(slices.Collect(maps.Values(value)))
	}
	return false
}
