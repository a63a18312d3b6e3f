package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// matchDecoding corrects the schema of t where encoding/json does not read a type as its kind suggests.
func matchDecoding(t reflect.Type, s *jsonschema.Schema) {
	t = pointee(t)
	switch pointer := reflect.PointerTo(t); {
	case s == nil:
	case t == reflect.TypeFor[json.Number]():
		retype(s, "number")
	case t == reflect.TypeFor[big.Int]():
		retype(s, "integer")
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
		fields := fieldsOf(t)
		if flat, err := jsonschema.ForType(reflect.StructOf(fields), nil); err == nil {
			s.Properties, s.PropertyOrder, s.Required = flat.Properties, flat.PropertyOrder, flat.Required
		}
		for _, field := range fields {
			tag := strings.Split(field.Tag.Get("json"), ",")
			if property := s.Properties[cmp.Or(tag[0], field.Name)]; property != nil && slices.Contains(tag[1:], "string") {
				retype(property, "string")
			} else {
				matchDecoding(field.Type, property)
			}
		}
	}
}

// fieldsOf returns the fields of a struct that encoding/json fills, with none embedded.
// The library would promote the fields of every embedded struct, even one that has a JSON name.
func fieldsOf(t reflect.Type) (fields []reflect.StructField) {
	var last []int // the index of the last field that was taken
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case last != nil && len(field.Index) > len(last) && slices.Equal(field.Index[:len(last)], last):
		case field.Anonymous && name != "": // its type need not be exported
			fields, last = append(fields, reflect.StructField{Name: "Embedded_" + field.Name, Type: field.Type, Tag: field.Tag}), field.Index
		case field.IsExported() && (!field.Anonymous || pointee(field.Type).Kind() != reflect.Struct):
			fields = append(fields, reflect.StructField{Name: field.Name, Type: field.Type, Tag: field.Tag})
		}
	}
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// allowNullForAbsent lets optional fields be null. Models often write that, and encoding/json takes it for absent.
func allowNullForAbsent(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	allowNullForAbsent(s.Items)
	allowNullForAbsent(s.AdditionalProperties)
	for name, property := range s.Properties {
		if allowNullForAbsent(property); property.Type != "" && !slices.Contains(s.Required, name) {
			property.Type, property.Types = "", []string{"null", property.Type}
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
