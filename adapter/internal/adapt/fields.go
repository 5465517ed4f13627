package adapt

import (
	"strconv"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Fields is a JSON object under construction. Each method adds a member unless its value is empty, and may reuse its
// receiver's memory, as append does.
type Fields []byte

// Raw adds a JSON value.
func (f Fields) Raw(name string, value jsonx.Value) Fields {
	if len(value) == 0 {
		return f
	}
	return append(f.member(name), value...)
}

// Text adds a string.
func (f Fields) Text(name, text string) Fields {
	if text == "" {
		return f
	}
	return jsonx.AppendString(f.member(name), text)
}

// Flag adds true.
func (f Fields) Flag(name string, set bool) Fields {
	if !set {
		return f
	}
	return append(f.member(name), "true"...)
}

// Number adds a number.
func (f Fields) Number(name string, n float64) Fields {
	if n == 0 {
		return f
	}
	return strconv.AppendFloat(f.member(name), n, 'f', -1, 64)
}

func (f Fields) member(name string) Fields {
	if len(f) == 0 {
		f = append(make(Fields, 0, 96), '{')
	} else {
		f = append(f, ',')
	}
	return append(jsonx.AppendString(f, name), ':')
}

// JSON returns the object, or nil if it has no members.
func (f Fields) JSON() []byte {
	if len(f) == 0 {
		return nil
	}
	return append(f, '}')
}
