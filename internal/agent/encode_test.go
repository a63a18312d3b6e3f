package agent

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/troupe/troupe/internal/must"
)

// fill sets about half of the fields, at any depth, so that a field that the encoder forgets shows.
func fill(v reflect.Value, random *rand.Rand, depth int) {
	switch {
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, random, depth)
		}
	case !v.CanSet() || random.IntN(2) == 0:
	case v.Kind() == reflect.String:
		v.SetString([]string{"a", "<\"\\\n\u2028é>", "\xff", completed}[random.IntN(4)])
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(random.Int64N(1000))
	case v.Kind() == reflect.Slice && depth < 3:
		n := random.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fill(v.Index(i), random, depth+1)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random, depth)
	}
}

func TestEncodingByHandMatchesReflection(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, zero := range []any{position{}, message{}, chunked{}, replied{}, spliced{}, turnEnded{}, requestHeader{}, requestConfig{}} {
		for range 200 {
			value := reflect.New(reflect.TypeOf(zero)).Elem()
			fill(value, random, 0)
			var got encoded
			got.add(value.Interface())
			must.Equal(t, string(got), string(must.Get(json.Marshal(value.Interface(), validText))))
		}
	}
}
