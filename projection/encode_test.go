package projection

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// fill sets about half of a value's fields, at any depth.
func fill(v reflect.Value, random *rand.Rand) {
	pick := func(choices ...any) { v.Set(reflect.ValueOf(choices[random.IntN(len(choices))]).Convert(v.Type())) }
	switch t := v.Type(); {
	case t == reflect.TypeFor[time.Time]():
		pick(time.Unix(1700000000, 0).UTC(), time.Unix(1, 120).In(time.FixedZone("", 3600)))
	case t == reflect.TypeFor[json.RawMessage]():
		pick([]byte(`{"a": [1, "b c"]}`), []byte(`"\u00e9\n\/"`), []byte(`"a b"`), []byte("null"), []byte("\"\xff\""))
	case t == reflect.TypeFor[envelope.Epoch]():
		pick(envelope.EpochLabel("e"))
	case v.Kind() == reflect.String:
		pick("plain", "é\u2028<>&", "\"\\\n\x00\x7f", "\xff")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		pick(1, 127)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(v.Elem(), random)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, random.IntN(3), 3))
		for i := range v.Len() {
			fill(v.Index(i), random)
		}
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		if random.IntN(2) == 0 {
			key, element := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			fill(key, random)
			fill(element, random)
			v.SetMapIndex(key, element)
		}
	case v.Kind() == reflect.Struct:
		for f, field := range v.Fields() {
			if f.Anonymous && field.Kind() == reflect.Struct || field.CanSet() && random.IntN(2) == 0 {
				fill(field, random)
			}
		}
	}
}

func appendsAsTheLibraryDoes[T any](t *testing.T) {
	for seed := range uint64(300) {
		value := new(T)
		fill(reflect.ValueOf(value).Elem(), rand.New(rand.NewPCG(seed, 0)))
		if got, want := jsonx.Append(nil, value), jsonx.Must(value); !bytes.Equal(got, want) {
			t.Fatalf("seed %d: got\n%s\nand the library gives\n%s", seed, got, want)
		}
	}
}

func TestTheFastEncoderGivesTheLibrarysBytes(t *testing.T) {
	t.Run("page", appendsAsTheLibraryDoes[document])
	t.Run("fold", appendsAsTheLibraryDoes[savedFold])
	t.Run("state", appendsAsTheLibraryDoes[State])
	t.Run("patch", appendsAsTheLibraryDoes[Patch])
}
