package schema_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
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

func TestEmbeddedTypesAreAskedForAsTheyAreDecoded(t *testing.T) {
	type (
		Name    string
		address struct{ City string }
		Hidden  struct{ Secret string }
		Common  struct {
			address `json:"address"`
			Count   *big.Int
		}
		value struct {
			Name
			*Common
			Hidden `json:"-"`
		}
	)
	const encoded = `{"Name":"Ann","address":{"City":"Oslo"},"Count":18446744073709551616}`
	described := must.Get(schema.For[[]value]())
	must.OK(t, described.Validate(json.RawMessage("["+encoded+"]")))
	must.Equal(t, string(must.Get(json.Marshal(must.Get(schema.Decode[value](json.RawMessage(encoded)))))), encoded)
	must.Contain(t, string(described.JSON), `"required":["Name","address","Count"]`)
}

func TestNullMeansAbsent(t *testing.T) {
	type line struct {
		ID   int    `json:"id"`
		Note string `json:"note,omitempty"`
	}
	described := must.Get(schema.For[map[string][]line]())
	must.OK(t, described.Validate(json.RawMessage(`{"a":[{"id":1,"note":null}]}`)))
	must.Contain(t, fmt.Sprint(described.Validate(json.RawMessage(`{"a":[{"id":null}]}`))), "/a/0/id")
	must.Contain(t, string(described.JSON), `"note":{"type":"string"}`)
}

func TestWholeNumberWithAFractionIsAnInteger(t *testing.T) {
	type order struct {
		Count        int64
		Price, Total float64
		Note         string
	}
	decoded := must.Get(schema.Decode[order](json.RawMessage(`{"Note":"\"v1.0","Count":9007199254740993.00,"Price":1.05,"Total":2.0e1}`)))
	must.Equal(t, decoded, order{Count: 9007199254740993, Price: 1.05, Total: 20, Note: `"v1.0`})
	_, err := schema.Decode[order](json.RawMessage(`{"Count":1.05}`))
	must.Contain(t, fmt.Sprint(err), "1.05")
}

func TestValueThatIsNoObjectIsWrapped(t *testing.T) {
	list := must.Get(schema.Parse(json.RawMessage(`{"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}`)))
	parameters := must.Get(schema.Parse(list.AsParameters()))
	must.OK(t, parameters.Validate(json.RawMessage(`{"value":[1]}`)))
	must.True(t, parameters.Validate(json.RawMessage(`{"value":["a"]}`)) != nil, "the reference still holds")
	must.Equal(t, string(list.FromArguments(json.RawMessage(`{"value":[1]}`))), "[1]")
}

func TestNumbersAreComparedExactly(t *testing.T) {
	for _, c := range []struct{ schema, valid, invalid string }{
		{`{"maximum":9007199254740992}`, "9007199254740992", "9007199254740993"},
		{`{"exclusiveMinimum":9007199254740992}`, "9007199254740993", "9007199254740992"},
		{`{"enum":[1234567890123456789]}`, "1234567890123456789", "1234567890123456790"},
		{`{"uniqueItems":true}`, "[1234567890123456789,1234567890123456790]", "[1,1.0]"},
		{`{"multipleOf":0.01}`, "19.99", "19.995"},
		{`{"minimum":0.1}`, "0.1", "0.09999999999999999999"},
		{`{"items":{"minimum":0}}`, "[1e-999]", "[1e-99999999]"},
	} {
		parsed := must.Get(schema.Parse(json.RawMessage(c.schema)))
		must.OK(t, parsed.Validate(json.RawMessage(c.valid)))
		must.True(t, parsed.Validate(json.RawMessage(c.invalid)) != nil, "%s refuses %s", c.schema, c.invalid)
	}
}

func TestErrorSaysWhereEachFaultIs(t *testing.T) {
	err := must.Get(schema.For[struct{ Items []int }]()).Validate(json.RawMessage(`{"Items":["a",1,true]}`))
	must.Equal(t, fmt.Sprint(err), "at '/Items/0': got string, want integer; at '/Items/2': got boolean, want integer")
}

func TestUnusableSchemaIsRefusedAtOnce(t *testing.T) {
	file := filepath.Join(t.TempDir(), "schema.json")
	must.OK(t, os.WriteFile(file, []byte("{}"), 0o600))
	for text, want := range map[string]string{
		`{"$schema":"http://json-schema.org/draft-03/schema#"}`:      "draft-03",
		fmt.Sprintf(`{"$ref":%q}`, "file://"+filepath.ToSlash(file)): "schema.json",
		`{"type":"text"}`:        "'/type'",
		`{"multipleOf":0}`:       "'/multipleOf'",
		`{"minimum":1e99999999}`: "exponent",
		`{} {}`:                  "not JSON",
	} {
		_, err := schema.Parse(json.RawMessage(text))
		must.Contain(t, fmt.Sprint(err), want)
	}
}

func TestSchemaThatRefersToItselfGivesAnError(t *testing.T) {
	err := must.Get(schema.Parse(json.RawMessage(`{"$ref":"#"}`))).Validate(json.RawMessage("1"))
	must.Contain(t, fmt.Sprint(err), "cycle")
}
