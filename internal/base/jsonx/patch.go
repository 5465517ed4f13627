package jsonx

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Patch applies the operations of a JSON Patch (RFC 6902) to the value that the names in target lead to, and returns the
// new document. The operations may copy at most copyLimit bytes in all.
func Patch(document Value, target []string, operations []Value, copyLimit int) (Value, error) {
	// The document is the one member of a wrapper, so that it has a parent like any other value.
	p := patcher{root: &node{opened: '{', names: []string{""}, children: []*node{{raw: document}}}, target: append([]string{""}, target...), copyLimit: copyLimit}
	for i, operation := range operations {
		if err := p.apply(operation.Object()); err != nil {
			return nil, fmt.Errorf("operation %d: %w", i+1, err)
		}
	}
	if len(p.root.children) == 0 {
		return Value("null"), nil
	}
	return p.root.children[0].append(nil), nil
}

type patcher struct {
	root      *node
	target    []string
	copyLimit int
}

func (p *patcher) apply(operation Object) error {
	path, err := p.pointer(operation, "path")
	if err != nil {
		return err
	}
	op, value := operation.Text("op"), new(node)
	switch op {
	case "add", "replace", "test":
		for _, m := range operation { // not Get, because null is a value here
			if string(m.Name) == "value" {
				value.raw = m.Value
			}
		}
		if value.raw == nil {
			return fmt.Errorf(`%q needs a "value"`, op)
		}
	case "move", "copy":
		if value, err = p.take(operation, op == "move", path); err != nil {
			return err
		}
	case "remove":
	default:
		return fmt.Errorf("there is no op %q", op)
	}
	adds := op == "add" || op == "move" || op == "copy"
	parent, at := p.locate(path, adds)
	switch {
	case parent == nil:
		return fmt.Errorf("the path %q does not exist", operation.Text("path"))
	case op == "test":
		if !parent.children[at].equals(value) {
			return fmt.Errorf("the value at %q differs", operation.Text("path"))
		}
	case op == "remove":
		parent.remove(at)
	case adds && parent.opened == '[':
		parent.children = slices.Insert(parent.children, at, value)
	case at == len(parent.children):
		parent.names, parent.children = append(parent.names, path[len(path)-1]), append(parent.children, value)
	default:
		parent.children[at] = value
	}
	return nil
}

// take returns the value that an operation moves or copies to path.
func (p *patcher) take(operation Object, move bool, path []string) (*node, error) {
	from, err := p.pointer(operation, "from")
	if err != nil {
		return nil, err
	}
	parent, at := p.locate(from, false)
	if parent == nil {
		return nil, fmt.Errorf("the path %q does not exist", operation.Text("from"))
	}
	value := parent.children[at]
	if move {
		if len(path) > len(from) && slices.Equal(path[:len(from)], from) {
			return nil, errors.New("a value cannot move into itself")
		}
		parent.remove(at)
		return value, nil
	}
	value = &node{raw: value.append(nil)}
	if p.copyLimit -= len(value.raw); p.copyLimit < 0 {
		return nil, errors.New("the patch copies too much")
	}
	return value, nil
}

var unescapeToken = strings.NewReplacer("~1", "/", "~0", "~")

// pointer reads a JSON Pointer (RFC 6901) as a path from the wrapper.
func (p *patcher) pointer(operation Object, name string) ([]string, error) {
	text := operation.Text(name)
	switch {
	case !operation.Get(name).IsString():
		return nil, fmt.Errorf("it needs the text %q", name)
	case text != "" && text[0] != '/':
		return nil, fmt.Errorf("its %s %q does not start with a slash", name, text)
	case strings.Count(text, "~") != strings.Count(text, "~0")+strings.Count(text, "~1"):
		return nil, fmt.Errorf("its %s %q has a tilde that is not ~0 or ~1", name, text)
	}
	path := slices.Clone(p.target)
	for _, token := range strings.Split(text, "/")[1:] {
		path = append(path, unescapeToken.Replace(token))
	}
	return path, nil
}

// locate returns the parent of the value at a path and its index there, or nil. To add, the index may be the next free one.
func (p *patcher) locate(path []string, adds bool) (parent *node, at int) {
	parent = p.root
	for i, token := range path {
		if at = parent.index(token); at < 0 || at == len(parent.children) && (!adds || i < len(path)-1) {
			return nil, 0
		}
		if i < len(path)-1 {
			parent = parent.children[at]
		}
	}
	return parent, at
}

// node is a JSON value that is parsed only as far as a patch reaches into it.
type node struct {
	raw      Value
	opened   byte // '{' or '[' once children stand for raw
	names    []string
	children []*node
}

func (n *node) open() {
	switch {
	case n.opened != 0:
	case n.raw.IsObject():
		n.opened = '{'
		for _, m := range n.raw.Object() {
			n.names, n.children = append(n.names, string(m.Name)), append(n.children, &node{raw: m.Value})
		}
	case n.raw.IsArray():
		n.opened = '['
		for _, item := range n.raw.Items() {
			n.children = append(n.children, &node{raw: item})
		}
	}
}

// index returns the index of the child that a token names, the next free index for one that could be added, or -1.
func (n *node) index(token string) int {
	if n.open(); n.opened == '{' {
		if at := slices.Index(n.names, token); at >= 0 {
			return at
		}
		return len(n.children)
	}
	at, isNumber := Digits(token)
	switch {
	case n.opened == 0:
	case token == "-":
		return len(n.children)
	case isNumber && token != "" && at <= int64(len(n.children)) && (token == "0" || token[0] != '0'):
		return int(at)
	}
	return -1
}

func (n *node) remove(at int) {
	if n.children = slices.Delete(n.children, at, at+1); n.opened == '{' {
		n.names = slices.Delete(n.names, at, at+1)
	}
}

// Equal reports whether two valid values mean the same, whatever their escapes, spelling of numbers and order of members.
func Equal(a, b Value) bool { return (&node{raw: a}).equals(&node{raw: b}) }

func (n *node) equals(other *node) bool {
	n.open()
	other.open()
	switch {
	case n.opened != other.opened || len(n.children) != len(other.children):
		return false
	case n.opened == '[':
		return slices.EqualFunc(n.children, other.children, (*node).equals)
	case n.opened == '{':
		members := make(map[string]*node, len(other.names))
		for i, name := range other.names {
			members[name] = other.children[i]
		}
		for i, name := range n.names {
			if members[name] == nil || !n.children[i].equals(members[name]) {
				return false
			}
		}
		return true
	case n.raw.IsString() && other.raw.IsString():
		return n.raw.Text() == other.raw.Text()
	}
	a, aIsNumber := n.raw.Float()
	b, bIsNumber := other.raw.Float()
	return aIsNumber && bIsNumber && a == b || string(n.raw) == string(other.raw)
}

func (n *node) append(dst []byte) []byte {
	if n.opened == 0 {
		return append(dst, n.raw...)
	}
	dst = append(dst, n.opened)
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if n.opened == '{' {
			dst = append(AppendString(dst, n.names[i]), ':')
		}
		dst = child.append(dst)
	}
	if n.opened == '{' {
		return append(dst, '}')
	}
	return append(dst, ']')
}
