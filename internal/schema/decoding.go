package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// matchDecoding corrects the schema of t where encoding/json does not read a type as its kind suggests.
func matchDecoding(t reflect.Type, s *jsonschema.Schema) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch pointer := reflect.PointerTo(t); {
	case s == nil:
	case t == reflect.TypeFor[json.Number]():
		retype(s, "number")
	case pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		retype(s, "string")
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()):
		*s = jsonschema.Schema{Description: s.Description} // only the type knows what it takes
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		retype(s, "string")
		s.ContentEncoding = "base64"
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		matchDecoding(t.Elem(), s.Items)
	case t.Kind() == reflect.Map:
		matchDecoding(t.Elem(), s.AdditionalProperties)
	case t.Kind() == reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			tag := strings.Split(field.Tag.Get("json"), ",")
			if property := s.Properties[cmp.Or(tag[0], field.Name)]; property != nil && slices.Contains(tag[1:], "string") {
				retype(property, "string")
			} else {
				matchDecoding(field.Type, property)
			}
		}
	}
}

// retype keeps only the description, and whether null is allowed.
func retype(s *jsonschema.Schema, name string) {
	if slices.Contains(s.Types, "null") {
		*s = jsonschema.Schema{Description: s.Description, Types: []string{"null", name}}
	} else {
		*s = jsonschema.Schema{Description: s.Description, Type: name}
	}
}
