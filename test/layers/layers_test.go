// Package layers checks the rules of the source tree that the compiler does not: the direction of imports, and that the
// public API can be used from another module.
package layers

import (
	"bytes"
	"encoding/json"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

const module = "github.com/agentfold/agentfold/"

// layers lists the directories from the lowest layer to the highest. A directory includes those below it. A package may
// import its own layer and lower ones.
var layers = [][]string{
	{"internal/base"},
	{"envelope", "subjects"},
	{"internal/fold", "projection", "snapshot"},
	{"adapter"},
	{"internal/storage"},
	{"internal/state"},
	{"internal/read", "internal/write", "internal/worker"},
	{"client", "consumer"},
	{"internal/web", "gateway", "js"},
	{"internal/cli", "cmd", "examples"},
	{"internal/testkit", "test"}, // above the product, so that only tests can import them
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(dirs []string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(pkg+"/", dir+"/") })
	})
}

// sourceImports returns the imports of every Go file that is not a test, whatever its build constraints.
func sourceImports(t *testing.T) map[string][]string {
	imports := map[string][]string{}
	root := testbed.Root()
	testbed.Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := entry.Name()
		if entry.IsDir() && path != root && (name == "testdata" || name == "node_modules" || name[0] == '.') {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		var paths []string
		for _, spec := range file.Imports {
			paths = append(paths, strings.Trim(spec.Path.Value, `"`))
		}
		imports[filepath.ToSlash(path[len(root)+1:])] = paths
		return nil
	}))
	return imports
}

func TestImportsPointToLowerLayers(t *testing.T) {
	files := sourceImports(t)
	if len(files["cmd/agentfold/main.go"]) == 0 {
		t.Fatal("the sources were not found")
	}
	for file, imports := range files {
		layer := layerOf(file)
		if layer < 0 {
			t.Errorf("%s is in no layer; add its directory to the list in this test", file)
			continue
		}
		for _, path := range imports {
			if pkg, ours := strings.CutPrefix(path, module); ours && layerOf(pkg) > layer {
				t.Errorf("%s imports %s, which is in a higher layer", file, pkg)
			}
		}
	}
}

type listedPackage struct {
	ImportPath, Name, Export string
	Deps                     []string
}

func goList(t *testing.T, args ...string) (packages []listedPackage) {
	sourceImports(t) // reading the sources makes "go test" drop its cached result when one of them changes
	var stderr bytes.Buffer
	cmd := exec.Command("go", append([]string{"list", "-json=ImportPath,Name,Export,Deps"}, args...)...)
	cmd.Dir, cmd.Stderr = testbed.Root(), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listedPackage
		testbed.Check(t, decoder.Decode(&p))
		packages = append(packages, p)
	}
	return packages
}

func TestLibrariesLinkOnlyWhatTheyNeed(t *testing.T) {
	const natsClient, natsServer = "github.com/nats-io/nats.go", "github.com/nats-io/nats-server"
	for pkg, unwanted := range map[string][]string{
		"consumer":   {module + "client", natsServer},
		"client":     {module + "consumer", natsServer},
		"projection": {natsClient, natsServer},
		"adapter":    {natsClient, natsServer},
	} {
		deps := goList(t, "./"+pkg)[0].Deps
		for _, path := range unwanted {
			if slices.ContainsFunc(deps, func(dep string) bool { return strings.HasPrefix(dep+"/", path+"/") }) {
				t.Errorf("%s depends on %s", pkg, path)
			}
		}
	}
}
