package layers

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func isInternal(path string) bool {
	return strings.HasPrefix(path, module) && strings.Contains(path+"/", "/internal/")
}

// compiled returns an importer of the module's compiled packages, and the paths of the public ones.
func compiled(t *testing.T) (_ types.Importer, public []string) {
	for _, p := range goList(t, "./...") {
		if p.Name != "main" && !isInternal(p.ImportPath) && layerOf(strings.TrimPrefix(p.ImportPath, module)) < len(layers)-1 {
			public = append(public, p.ImportPath)
		}
	}
	exports := map[string]string{}
	for _, p := range goList(t, append([]string{"-export", "-deps"}, public...)...) {
		exports[p.ImportPath] = p.Export
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }
	return importer.ForCompiler(token.NewFileSet(), "gc", open), slices.DeleteFunc(public, func(path string) bool { return exports[path] == "" })
}

// leakFinder collects the internal types that a user of one package can reach through its exported names.
type leakFinder struct {
	pkg   *types.Package
	seen  map[*types.TypeName]bool
	leaks []string
}

func findLeaks(pkg *types.Package) []string {
	f := &leakFinder{pkg: pkg, seen: map[*types.TypeName]bool{}}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			f.visit(name, object.Type())
		}
	}
	return f.leaks
}

func (f *leakFinder) visit(where string, t types.Type) {
	switch t := t.(type) {
	case *types.Alias:
		f.visitList(where, t.TypeArgs())
		if !f.isLeak(where, t.Obj()) {
			f.visit(where, t.Rhs())
		}
	case *types.Named:
		f.visitList(where, t.TypeArgs())
		if name := t.Obj(); !f.isLeak(where, name) && name.Pkg() == f.pkg && !f.seen[name] {
			f.seen[name] = true
			f.visitConstraints(name.Name(), t.Origin().TypeParams())
			f.visit(name.Name(), t.Origin().Underlying())
			for method := range t.Origin().Methods() {
				f.visitMember(name.Name(), method)
			}
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Embedded() { // even under an unexported name, it adds its fields and methods
				f.visit(where, field.Type())
			} else {
				f.visitMember(where, field)
			}
		}
	case *types.Interface:
		for method := range t.ExplicitMethods() {
			f.visitMember(where, method)
		}
		for embedded := range t.EmbeddedTypes() {
			f.visit(where, embedded)
		}
	case *types.Union:
		for term := range t.Terms() {
			f.visit(where, term.Type())
		}
	case *types.Signature:
		f.visitConstraints(where, t.TypeParams())
		for _, v := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			f.visit(where, v.Type())
		}
	case *types.Map:
		f.visit(where, t.Key())
		f.visit(where, t.Elem())
	case interface{ Elem() types.Type }: // a pointer, slice, array or channel
		f.visit(where, t.Elem())
	}
}

func (f *leakFinder) visitMember(where string, member types.Object) {
	if member.Exported() {
		f.visit(where+"."+member.Name(), member.Type())
	}
}

func (f *leakFinder) visitList(where string, list *types.TypeList) {
	for t := range list.Types() {
		f.visit(where, t)
	}
}

func (f *leakFinder) visitConstraints(where string, list *types.TypeParamList) {
	for param := range list.TypeParams() {
		f.visit(where, param.Constraint())
	}
}

func (f *leakFinder) isLeak(where string, name *types.TypeName) bool {
	if name.Pkg() == nil || !isInternal(name.Pkg().Path()) {
		return false
	}
	f.leaks = append(f.leaks, fmt.Sprintf("%s names %s.%s", where, name.Pkg().Name(), name.Name()))
	return true
}

func TestNoPublicAPINamesAnInternalType(t *testing.T) {
	packages, public := compiled(t)
	if !slices.Contains(public, module+"client") {
		t.Fatalf("the public packages are %v", public)
	}
	for _, path := range public {
		pkg, err := packages.Import(path)
		testbed.Check(t, err)
		for _, leak := range findLeaks(pkg) {
			t.Errorf("%s.%s, which is internal", strings.TrimPrefix(path, module), leak)
		}
	}
}

func TestEveryKindOfLeakIsFound(t *testing.T) {
	const source = `package leaky
		import "` + module + `internal/base/jsonx"
		type Alias = jsonx.Value
		type Embeds struct{ *jsonx.Parser }
		type Fields struct { Map map[string][]jsonx.Value; hidden jsonx.Value }
		type Generic[T any] struct{}
		type Interface interface{ Method() jsonx.Value }
		type private struct{}
		func (private) Method(func(jsonx.Value)) {}
		func (private) hidden(jsonx.Value) {}
		func New() private { return private{} }
		var Variable Generic[jsonx.Value]`
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "leaky.go", source, 0)
	testbed.Check(t, err)
	packages, _ := compiled(t)
	pkg, err := (&types.Config{Importer: packages}).Check("leaky", files, []*ast.File{file}, nil)
	testbed.Check(t, err)
	want := []string{
		"Alias names jsonx.Value", "Embeds names jsonx.Parser", "Fields.Map names jsonx.Value",
		"Interface.Method names jsonx.Value", "private.Method names jsonx.Value", "Variable names jsonx.Value",
	}
	if got := findLeaks(pkg); !slices.Equal(got, want) {
		t.Errorf("found %q", got)
	}
}
