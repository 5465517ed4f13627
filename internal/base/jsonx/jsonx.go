// Package jsonx wraps the JSON libraries for the whole project. It has reflection for rows and documents, and
// allocation-free access to the members of an object for the hot paths.
package jsonx

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	"github.com/go-faster/jx"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/segmentio/asm/utf8"
)

// Payloads pass through as published, and JavaScript runtimes do publish half a surrogate pair or a repeated key.
var options = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.Deterministic(true))

// Marshal encodes v, always to the same bytes.
func Marshal(v any) ([]byte, error) { return json.Marshal(v, options) }

// Must encodes a value that cannot fail to encode: the project's own types, holding JSON that was validated.
func Must(v any) []byte {
	data, err := Marshal(v)
	if err != nil {
		panic("jsonx: " + err.Error())
	}
	return data
}

// Append appends the encoding of v to dst. Like Must, it panics if v cannot be encoded.
func Append(dst []byte, v any) []byte {
	out := bytes.NewBuffer(dst)
	if err := json.MarshalWrite(out, v, options); err != nil {
		panic("jsonx: " + err.Error())
	}
	return out.Bytes()
}

// WriteIndented streams v as indented JSON, followed by a newline.
func WriteIndented(w io.Writer, v any) error {
	return json.MarshalEncode(jsontext.NewEncoder(w, options, jsontext.WithIndent("  ")), v)
}

// CopyIndented streams one JSON value from r to w, as WriteIndented would write it.
func CopyIndented(w io.Writer, r io.Reader) error {
	in, out := jsontext.NewDecoder(r, options), jsontext.NewEncoder(w, options, jsontext.WithIndent("  "))
	for {
		var err error
		if next := in.PeekKind(); in.StackDepth() > 2 && next != ']' && next != '}' { // whole values keep their spelling
			var value jsontext.Value
			if value, err = in.ReadValue(); err == nil {
				err = out.WriteValue(value)
			}
		} else if token, unreadable := in.ReadToken(); unreadable != nil {
			err = unreadable
		} else {
			err = out.WriteToken(token)
		}
		if err != nil || in.StackDepth() == 0 {
			return err
		}
	}
}

// Unmarshal decodes data into v. Names match case-sensitively.
func Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v, options) }

// AppendString appends s as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendString[S ~string | ~[]byte](dst []byte, s S) []byte {
	start := len(dst)
	dst = append(append(dst, '"'), s...)
	if rest := dst[start+1+scanPlain(dst[start+1:], highBits):]; len(rest) == 0 || plainBytes(rest) == len(rest) && utf8.Valid(rest) {
		return append(dst, '"')
	}
	dst = dst[:start]
	dst, _ = jsontext.AppendQuote(dst, s) // the only error is the replacement just described
	return dst
}

// Compact returns a copy of a valid JSON value in the form that Marshal gives it.
func Compact(raw []byte) []byte {
	if len(raw) == 0 {
		return nil
	}
	if bytes.IndexByte(raw, '\\') < 0 && !bytes.ContainsAny(raw, " \t\r\n") || // nothing that could be written otherwise
		raw[0] == '"' && raw[len(raw)-1] == '"' && !bytes.Contains(raw, []byte(`\u`)) && !bytes.Contains(raw, []byte(`\/`)) {
		if utf8.Valid(raw) {
			return bytes.Clone(raw)
		}
	}
	return Must(jsontext.Value(raw))
}

// Value is one valid JSON value, or empty for an absent one.
type Value []byte

// Present reports whether the value is neither absent nor null.
func (v Value) Present() bool { return len(v) > 0 && v[0] != 'n' }

// IsString reports whether the value is a string.
func (v Value) IsString() bool { return len(v) > 0 && v[0] == '"' }

// IsObject reports whether the value is an object.
func (v Value) IsObject() bool { return len(v) > 0 && v[0] == '{' }

// IsArray reports whether the value is an array.
func (v Value) IsArray() bool { return len(v) > 0 && v[0] == '[' }

// True reports whether the value is true.
func (v Value) True() bool { return len(v) > 0 && v[0] == 't' }

// Bytes returns a string's text, which may alias v, and nil for any other value.
func (v Value) Bytes() []byte {
	if !v.IsString() {
		return nil
	}
	if bytes.IndexByte(v, '\\') < 0 {
		return v[1 : len(v)-1]
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(v)), v) // half a surrogate pair becomes U+FFFD
	return text
}

// Prefix is Bytes for a caller that needs only the first n bytes of a long text. It may return more.
func (v Value) Prefix(n int) []byte {
	const cutEscape = len(`\ud83d\ude0`) // the most that a cut can garble
	for size := n + n/4 + 4*cutEscape; size < len(v) && v.IsString(); size *= 4 {
		if text := append(v[:size:size], '"').Bytes(); len(text) >= n+2*cutEscape {
			return text[:n]
		}
	}
	return v.Bytes()
}

// LongerThan reports whether v is a string whose text surely has more than n bytes. It does not decode the text.
func (v Value) LongerThan(n int) bool {
	const longestEscape = len(`\u0000`)
	start := v[:min(len(v), longestEscape*n+3)]
	return v.IsString() && len(start)-len(`""`)-(longestEscape-1)*bytes.Count(start, []byte(`\`)) > n
}

// Text returns a string's text, and "" for any other value.
func (v Value) Text() string { return string(v.Bytes()) }

// Float returns a number's value.
func (v Value) Float() (float64, bool) {
	if len(v) == 0 || v[0] > '9' || v[0] == '"' {
		return 0, false
	}
	f, err := strconv.ParseFloat(string(v), 64)
	return f, err == nil
}

// Int returns the value of a whole number that every JSON reader can hold exactly.
func (v Value) Int() (int64, bool) {
	const exact = 1 << 53
	if n, ok := Digits(v); ok {
		return n, n <= exact
	}
	f, ok := v.Float()
	return int64(f), ok && -exact <= f && f <= exact && f == float64(int64(f))
}

// Digits returns the value of text that is 1 to 18 decimal digits.
func Digits[S ~string | ~[]byte](text S) (n int64, ok bool) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = 10*n + int64(digit)
	}
	return n, len(text) > 0 && len(text) <= 18
}

// Items returns an array's elements, and nil for any other value.
func (v Value) Items() (items []Value) {
	if !v.IsArray() {
		return nil
	}
	_ = jx.DecodeBytes(v).Arr(func(d *jx.Decoder) error {
		d.Next() // skips white space
		raw, err := d.Raw()
		items = append(items, Value(raw))
		return err
	})
	return items
}

// Object returns an object's members, and nil for any other value.
func (v Value) Object() Object {
	if !v.IsObject() {
		return nil
	}
	object, _ := Object(nil).Parse(v)
	return object
}

// String returns s as a JSON value.
func String(s string) Value { return AppendString(nil, s) }

// ValidUTF8 is utf8.Valid, but does not slow down on long text that is not all ASCII.
func ValidUTF8(data []byte) bool { return utf8.Valid(data) }

// Valid reports whether data is exactly one JSON value.
func Valid(data []byte) bool { return jx.Valid(data) }

// Explain says where invalid JSON goes wrong. It does not quote data, which may hold secrets.
func Explain(data []byte) error {
	var syntax *jsontext.SyntacticError
	switch err := Unmarshal(data, new(jsontext.Value)); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it ends in mid-value")
	case errors.As(err, &syntax):
		return errors.New("a syntax error at byte " + strconv.FormatInt(syntax.ByteOffset+1, 10))
	}
	return errors.New("a syntax error")
}

// Deeper reports whether the objects and arrays of data, which need not be valid, nest deeper than limit.
func Deeper(data []byte, limit int) bool {
	if len(data) <= limit || bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= limit {
		return false
	}
	depth, inString := 0, false
	for i := 0; i < len(data) && depth <= limit; i++ {
		switch c := data[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			depth++
		}
	}
	return depth > limit
}
