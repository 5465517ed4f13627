package jsonx

import (
	"encoding"
	stdjson "encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/go-json-experiment/json"
)

// Rows have dozens of fields, most of them empty, and the library spends most of a commit on finding that out by
// reflection. This file is a fast path that gives the same bytes: it looks at a type once, and then reads plain fields
// by their offsets. Every other value goes to the library.

// An appender appends the JSON of the value at an address.
type appender func(dst []byte, value unsafe.Pointer) []byte

var appenders sync.Map // by reflect.Type

// Append appends the encoding of what v points to. Like Must, it panics if that cannot be encoded.
func Append[T any](dst []byte, v *T) []byte {
	t := reflect.TypeFor[T]()
	known, ok := appenders.Load(t)
	if !ok {
		known, _ = appenders.LoadOrStore(t, appenderOf(t, nil))
	}
	return known.(appender)(dst, unsafe.Pointer(v))
}

// appenderOf is given the types that t is inside of, since a type may hold itself.
func appenderOf(t reflect.Type, outer []reflect.Type) appender {
	switch {
	case t == reflect.TypeFor[time.Time]():
		return func(dst []byte, value unsafe.Pointer) []byte {
			return append((*time.Time)(value).AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
		}
	case t == reflect.TypeFor[stdjson.RawMessage]():
		return func(dst []byte, value unsafe.Pointer) []byte { return appendCompact(dst, *(*[]byte)(value)) }
	case encodesItself(t) || slices.Contains(outer, t):
	case t.Kind() == reflect.String:
		return func(dst []byte, value unsafe.Pointer) []byte { return AppendString(dst, *(*string)(value)) }
	case t.Kind() == reflect.Int64 && t != reflect.TypeFor[time.Duration]():
		return func(dst []byte, value unsafe.Pointer) []byte { return strconv.AppendInt(dst, *(*int64)(value), 10) }
	case t.Kind() == reflect.Int:
		return func(dst []byte, value unsafe.Pointer) []byte {
			return strconv.AppendInt(dst, int64(*(*int)(value)), 10)
		}
	case t.Kind() == reflect.Bool:
		return func(dst []byte, value unsafe.Pointer) []byte { return strconv.AppendBool(dst, *(*bool)(value)) }
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		return listAppender(appenderOf(t.Elem(), append(outer, t)), t.Elem().Size())
	case t.Kind() == reflect.Pointer:
		target := appenderOf(t.Elem(), append(outer, t))
		return func(dst []byte, value unsafe.Pointer) []byte {
			if value = *(*unsafe.Pointer)(value); value == nil {
				return append(dst, "null"...)
			}
			return target(dst, value)
		}
	case t.Kind() == reflect.Struct:
		if fields, plain := fieldsOf(t, append(outer, t)); plain {
			return fields.append
		}
	}
	return func(dst []byte, value unsafe.Pointer) []byte {
		return append(dst, Must(reflect.NewAt(t, value).Interface())...)
	}
}

func encodesItself(t reflect.Type) bool {
	switch reflect.New(t).Interface().(type) {
	case json.Marshaler, json.MarshalerTo, encoding.TextMarshaler, encoding.TextAppender:
		return true
	}
	return false
}

func listAppender(element appender, size uintptr) appender {
	return func(dst []byte, value unsafe.Pointer) []byte {
		list := *(*[]byte)(value) // every slice has the same header
		dst = append(dst, '[')
		for i := range len(list) {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = element(dst, unsafe.Add(unsafe.Pointer(unsafe.SliceData(list)), uintptr(i)*size))
		}
		return append(dst, ']')
	}
}

type field struct {
	name    string // as JSON, with its colon
	offset  uintptr
	depth   int                       // of embedding
	omitted func(unsafe.Pointer) bool // nil if it is always written
	append  appender
}

type fields []field

func (fs fields) append(dst []byte, value unsafe.Pointer) []byte {
	dst = append(dst, '{')
	start := len(dst)
	for i := range fs {
		f := &fs[i]
		if at := unsafe.Add(value, f.offset); f.omitted == nil || !f.omitted(at) {
			if len(dst) > start {
				dst = append(dst, ',')
			}
			dst = f.append(append(dst, f.name...), at)
		}
	}
	return append(dst, '}')
}

// fieldsOf lists a struct's fields, with those of the structs that it embeds. It reports whether the struct is plain: each
// field has a tag with a name and at most one omit option, and any two with one name are at different depths.
func fieldsOf(t reflect.Type, outer []reflect.Type) (all fields, plain bool) {
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		name, option, _ := strings.Cut(tag, ",")
		switch {
		case tag == "-" || !f.IsExported() && !f.Anonymous:
		case f.Anonymous && tag == "" && f.Type.Kind() == reflect.Struct:
			inner, plain := fieldsOf(f.Type, outer)
			if !plain {
				return nil, false
			}
			for _, promoted := range inner {
				promoted.offset, promoted.depth = promoted.offset+f.Offset, promoted.depth+1
				all = append(all, promoted)
			}
		default:
			omitted := omission(f.Type, option)
			if name == "" || option != "" && omitted == nil {
				return nil, false
			}
			all = append(all, field{name: `"` + name + `":`, offset: f.Offset, omitted: omitted, append: appenderOf(f.Type, outer)})
		}
	}
	var visible fields
	for i, f := range all {
		if slices.ContainsFunc(all[:i], func(g field) bool { return g.name == f.name && g.depth == f.depth }) {
			return nil, false
		}
		if !slices.ContainsFunc(all, func(g field) bool { return g.name == f.name && g.depth < f.depth }) {
			visible = append(visible, f)
		}
	}
	return visible, true
}

// omission returns the test that a tag's option stands for, or nil if there is none or only the library knows it.
func omission(t reflect.Type, option string) func(unsafe.Pointer) bool {
	type zeroer interface{ IsZero() bool }
	switch kind := t.Kind(); {
	case option == "omitempty" && encodesItself(t):
	case option == "omitempty" && kind == reflect.String:
		return func(value unsafe.Pointer) bool { return *(*string)(value) == "" }
	case option == "omitempty" && kind == reflect.Slice:
		return func(value unsafe.Pointer) bool { return len(*(*[]byte)(value)) == 0 }
	case option == "omitempty" && kind == reflect.Map:
		return func(value unsafe.Pointer) bool { return reflect.NewAt(t, value).Elem().Len() == 0 }
	case option != "omitzero":
	case t == reflect.TypeFor[time.Time]():
		return func(value unsafe.Pointer) bool { return (*time.Time)(value).IsZero() }
	case kind == reflect.Pointer || kind == reflect.Interface:
	case reflect.PointerTo(t).Implements(reflect.TypeFor[zeroer]()):
		return func(value unsafe.Pointer) bool { return reflect.NewAt(t, value).Interface().(zeroer).IsZero() }
	case kind == reflect.Bool:
		return func(value unsafe.Pointer) bool { return !*(*bool)(value) }
	case kind == reflect.Int64:
		return func(value unsafe.Pointer) bool { return *(*int64)(value) == 0 }
	case kind == reflect.Slice:
		return func(value unsafe.Pointer) bool { return *(*[]byte)(value) == nil }
	default:
		return func(value unsafe.Pointer) bool { return reflect.NewAt(t, value).Elem().IsZero() }
	}
	return nil
}
