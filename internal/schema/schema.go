// Package schema has the JSON Schemas of tools' arguments and of typed answers.
package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"

	"github.com/google/jsonschema-go/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
)

// A Schema is a JSON Schema that is ready for use. It is safe for concurrent use.
type Schema struct {
	JSON     json.RawMessage
	compiled *validator.Schema
	isObject bool
}

// For returns the schema of T, or of what it points to.
func For[T any]() (*Schema, error) {
	t := pointee(reflect.TypeFor[T]())
	inferred, err := jsonschema.ForType(t, nil)
	if err != nil {
		return nil, err
	}
	matchDecoding(t, inferred)
	shown, _ := json.Marshal(inferred) // the library has made it
	allowNullForAbsent(inferred)
	accepted, _ := json.Marshal(inferred)
	s, err := Parse(accepted)
	if err != nil {
		return nil, err
	}
	s.JSON = shown
	return s, nil
}

// Parse reads a schema. It may refer only to its own parts.
func Parse(text json.RawMessage) (*Schema, error) {
	parsed, err := decodeExactly(text)
	if err != nil {
		return nil, fmt.Errorf("not a JSON Schema: %w", err)
	}
	compiled, err := compile(parsed)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	fields, _ := parsed.(map[string]any)
	return &Schema{compact.Bytes(), compiled, fields["type"] == "object"}, err
}

// IsObject reports whether the schema can be a tool's parameters as it is.
func (s *Schema) IsObject() bool { return s.isObject }

var localRef = regexp.MustCompile(`("\$ref":"#)(["/])`)

// AsParameters returns the parameters of a tool that takes one value of the schema.
func (s *Schema) AsParameters() json.RawMessage {
	if s.IsObject() {
		return s.JSON
	}
	moved := localRef.ReplaceAll(s.JSON, []byte(`$1/properties/value$2`))
	return fmt.Appendf(nil, `{"type":"object","properties":{"value":%s},"required":["value"]}`, moved)
}

// FromArguments returns the value in that tool's arguments, or nil if there is none.
func (s *Schema) FromArguments(arguments json.RawMessage) json.RawMessage {
	if s.IsObject() {
		return arguments
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(arguments, &fields)
	return fields["value"]
}

// Decode reads a value that is valid JSON. A number in an interface becomes a json.Number, so that it stays exact.
func Decode[T any](value json.RawMessage) (decoded T, err error) {
	if decoded, err = decode[T](value); err != nil { // 1.0 is an integer for JSON Schema, but not for encoding/json
		return decode[T](stringOrZeroFraction.ReplaceAll(value, []byte("$1")))
	}
	return decoded, nil
}

var stringOrZeroFraction = regexp.MustCompile(`("(?:[^"\\]|\\.)*")|\.0+\b`)

func decode[T any](value json.RawMessage) (decoded T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	err = decoder.Decode(&decoded)
	return decoded, err
}
