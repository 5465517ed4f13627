// Package jsonx is the project's one way into its JSON libraries: reflection for rows and documents, and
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

// Unmarshal decodes data into v. Names match case-sensitively.
func Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v, options) }

// AppendString appends s as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendString[S ~string | ~[]byte](dst []byte, s S) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // the only error is the replacement just described
	return dst
}

// Compact returns a copy of a valid JSON value in the form that Marshal gives it.
func Compact(raw []byte) []byte {
	if len(raw) == 0 {
		return nil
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

// Text returns a string's text, and "" for any other value.
func (v Value) Text() string { return string(v.Bytes()) }

// Float returns a number's value.
func (v Value) Float() (float64, bool) {
	if len(v) == 0 {
		return 0, false
	}
	f, err := strconv.ParseFloat(string(v), 64)
	return f, err == nil
}

// Int returns the value of a whole number that every JSON reader can hold exactly.
func (v Value) Int() (int64, bool) {
	const exact = 1 << 53
	if len(v) == 0 {
		return 0, false
	}
	if n, err := strconv.ParseInt(string(v), 10, 64); err == nil {
		return n, -exact <= n && n <= exact
	}
	f, ok := v.Float()
	return int64(f), ok && -exact <= f && f <= exact && f == float64(int64(f))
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

// Member is one name and value of an object.
type Member struct {
	Name  []byte
	Value Value
}

// Object is the members of a JSON object. They alias the text that they were parsed from.
type Object []Member

// Parse reads data, which must be exactly one object, reusing o's memory. With an error it returns the members that
// came before the fault.
func (o Object) Parse(data []byte) (Object, error) {
	o = o[:0]
	var d jx.Decoder
	d.ResetBytes(data)
	members, err := d.ObjIter()
	if err != nil {
		return o, err
	}
	for members.Next() {
		raw, err := d.Raw()
		if err != nil {
			return o, err
		}
		o = append(o, Member{members.Key(), Value(raw)})
	}
	if err := members.Err(); err != nil {
		return o, err
	}
	if err := d.Skip(); err != io.EOF { //nolint:errorlint // a wrapped io.EOF is an unfinished value
		return o, errors.New("text after the object")
	}
	return o, nil
}

// Get returns the value of the first of names that is present and not null.
func (o Object) Get(names ...string) Value {
	for _, name := range names {
		for i := len(o) - 1; i >= 0; i-- {
			if string(o[i].Name) == name && o[i].Value.Present() {
				return o[i].Value
			}
		}
	}
	return nil
}

// Text returns the first of names that is a string and not empty.
func (o Object) Text(names ...string) string {
	for _, name := range names {
		if text := o.Get(name).Bytes(); len(text) > 0 {
			return string(text)
		}
	}
	return ""
}

// Set returns a copy of o with the member replaced or added. An empty value removes it.
func (o Object) Set(name string, value Value) Object {
	out := make(Object, 0, len(o)+1)
	for _, m := range o {
		if string(m.Name) != name {
			out = append(out, m)
		}
	}
	if len(value) > 0 {
		out = append(out, Member{[]byte(name), value})
	}
	return out
}

// Append appends the object as JSON.
func (o Object) Append(dst []byte) []byte {
	dst = append(dst, '{')
	for i, m := range o {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(AppendString(dst, m.Name), ':'), m.Value...)
	}
	return append(dst, '}')
}

// String returns s as a JSON value.
func String(s string) Value { return AppendString(nil, s) }

// Valid reports whether data is exactly one JSON value.
func Valid(data []byte) bool { return jx.Valid(data) }

// Explain says where data stops being JSON, without quoting it: it may hold secrets.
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
