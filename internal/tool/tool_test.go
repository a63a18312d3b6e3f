package tool

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

type testArgs struct {
	Path  string `json:"path"`
	Limit int    `json:"limit"`
	All   *bool  `json:"all"`
}

func TestDecodeTakesWhatIsUnambiguous(t *testing.T) {
	for arguments, want := range map[string]testArgs{
		`{"path":"a","limit":2}`:               {Path: "a", Limit: 2},
		`{"path":"a","limit":null,"all":null}`: {Path: "a"},
		`{"path": "a", "limit" : null }`:       {Path: "a"},
		`{"path":"a","limit":"1"}`:             {Path: "a", Limit: 1},
		`{"path":"a","limit":1.0}`:             {Path: "a", Limit: 1},
		`{"path":"a","unknown":[1]}`:           {Path: "a"},
		`{"path":"7"}`:                         {Path: "7"},
		`{"path":"null"}`:                      {Path: "null"},
		`{"path":""}`:                          {},
	} {
		t.Run(arguments, func(t *testing.T) {
			var got testArgs
			must.OK(t, Decode(arguments, []string{"path"}, &got))
			must.Equal(t, got, want)
		})
	}

	var got testArgs
	must.OK(t, Decode(`{"all":"false"}`, nil, &got))
	must.True(t, got.All != nil && !*got.All, "a boolean in quotes is read")
}

func TestDecodeNamesTheFault(t *testing.T) {
	for arguments, want := range map[string]string{
		``:                            "must be a JSON object",
		`["a"]`:                       "must be a JSON object",
		`{"path":"say "hi""}`:         "must be a JSON object",
		`null`:                        "path is missing",
		`{"path":null}`:               "path is missing",
		`{"path":7}`:                  "path has the wrong type",
		`{"path":"a","limit":"many"}`: "limit has the wrong type",
		`{"path":"a","limit":""}`:     "limit has the wrong type",
		`{"path":"a","limit":1.5}`:    "limit has the wrong type",
		`{"path":"a","all":"yes"}`:    "all has the wrong type",
	} {
		t.Run(arguments, func(t *testing.T) {
			err := Decode(arguments, []string{"path"}, new(testArgs))
			must.True(t, err != nil, "it is refused")
			must.Contain(t, err.Error(), "invalid arguments", want)
		})
	}
}
