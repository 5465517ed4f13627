package jsonx

// Member is one name and value of an object.
type Member struct {
	Name  []byte
	Value Value
}

// Object is the members of a JSON object. They alias the text that they were parsed from.
type Object []Member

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
