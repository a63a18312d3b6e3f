package schema_test

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/schema"
)

func TestWhatGoEncodesPassesItsSchema(t *testing.T) {
	type Inner struct {
		ID int64 `json:"id,string"`
	}
	type value struct {
		Inner
		Hosts  map[string][]netip.Addr
		At     *time.Time
		Never  *time.Time
		Raw    json.RawMessage
		Bytes  []byte
		Number json.Number
		Any    any
	}
	encoded := must.Get(json.Marshal(value{
		Inner{9007199254740993}, map[string][]netip.Addr{"a": {netip.IPv6Loopback()}}, new(time.Now()), nil,
		json.RawMessage(`{"a":1}`), []byte("x"), "1.5", json.Number("9007199254740993"),
	}))
	described := must.Get(schema.For[*value]())
	must.OK(t, described.Validate(encoded))
	must.Equal(t, string(must.Get(json.Marshal(must.Get(schema.Decode[value](encoded))))), string(encoded))
	must.True(t, described.Validate(json.RawMessage(`{}`)) != nil, "fields are required")
}

func TestValueThatIsNoObjectIsWrapped(t *testing.T) {
	list := must.Get(schema.Parse(json.RawMessage(`{"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}`)))
	parameters := must.Get(schema.Parse(list.AsParameters()))
	must.OK(t, parameters.Validate(json.RawMessage(`{"value":[1]}`)))
	must.True(t, parameters.Validate(json.RawMessage(`{"value":["a"]}`)) != nil, "the reference still holds")
	must.Equal(t, string(list.FromArguments(json.RawMessage(`{"value":[1]}`))), "[1]")
}

func TestUnknownDraftIsRefusedAtOnce(t *testing.T) {
	_, err := schema.Parse(json.RawMessage(`{"$schema":"http://json-schema.org/draft-03/schema#"}`))
	must.True(t, err != nil, "it is refused")
}
