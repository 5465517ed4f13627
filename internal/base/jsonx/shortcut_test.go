package jsonx

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

func addValues(f *testing.F) {
	for _, seed := range []string{
		`"plain text, longer than a word"`, `"\n\t\r\b\f\"\\"`, `"\/"`, `"\\/"`, `"\u0041\u000a"`, `"\\u0041"`, `"\ud83d"`, `"\ud83d\ude00"`,
		"\"<&>\x7f\u2028\u2029\ufffd\"", "\"\xff\"", "\"\xed\xa0\xbd\"", "\"\x01\"", `"a" `, ` "a"`, `"a`, `"a\`, `"`, `""`,
		`{"b":1,"a":[true,null],"b":"é"}`, `{"a": "b c"}`, `["\/"]`, `-0`, `1.0E+02`, `1e999`, `12345678901234567890`, `12,`, `7}`, `07,`, `1.5,`,
	} {
		f.Add([]byte(seed))
	}
}

func FuzzCompactGivesTheLibrarysBytes(f *testing.F) {
	addValues(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		if !Valid(data) {
			return
		}
		if got, want := Compact(data), Must(jsontext.Value(data)); !bytes.Equal(got, want) {
			t.Fatalf("%q gives %q, want %q", data, got, want)
		}
	})
}

func FuzzAppendStringGivesTheLibrarysBytes(f *testing.F) {
	addValues(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		text := bytes.Trim(data, `"`)
		if got, want := AppendString([]byte("x"), text), Append([]byte("x"), string(text)); !bytes.Equal(got, want) {
			t.Fatalf("%q gives %q, want %q", text, got, want)
		}
	})
}

func FuzzAScalarIsTheFirstValue(f *testing.F) {
	addValues(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		var first json.RawMessage
		valid := json.NewDecoder(bytes.NewReader(data)).Decode(&first) == nil && utf8.Valid(first)
		if got := Scalar(data); got != nil && (!valid || !bytes.Equal(got, first)) || got == nil && valid && data[0] == '"' {
			t.Fatalf("%q gives %q, and the standard library %q", data, got, first)
		}
	})
}
