package gateway

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

type describedResponse struct {
	Ref     string         `json:"$ref"`
	Content map[string]any `json:"content"`
}

type description struct {
	Paths map[string]map[string]struct {
		Right     string                       `json:"x-right"`
		Responses map[string]describedResponse `json:"responses"`
	} `json:"paths"`
	Components struct {
		Responses map[string]describedResponse `json:"responses"`
		Schemas   map[string]any               `json:"schemas"`
	} `json:"components"`

	file     string
	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

var described = sync.OnceValues(func() (*description, error) {
	d := &description{file: filepath.Join(testbed.Root(), "docs", "openapi.json"), compiler: jsonschema.NewCompiler()}
	text, err := os.ReadFile(d.file)
	if err != nil {
		return nil, err
	}
	return d, jsonx.Unmarshal(text, d)
})

func describedPath(rt route) string { return strings.Replace(rt.path, "...}", "}", 1) }

// checkSchema holds JSON against the schema at a place in the description.
func checkSchema(t *testing.T, pointer string, body []byte) {
	t.Helper()
	d, err := described()
	testbed.Check(t, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	schema, err := d.compiler.Compile(d.file + pointer)
	testbed.Check(t, err)
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		t.Errorf("%.500s does not fit the description: %v", body, err)
	}
}

// checkDescribed fails unless the description allows the response.
func checkDescribed(t *testing.T, response *http.Response, body []byte) {
	t.Helper()
	d, err := described()
	testbed.Check(t, err)
	request := response.Request
	i := slices.IndexFunc(routes, func(rt route) bool {
		return rt.method == request.Method && rt.match(request.URL.EscapedPath(), func(_, _ string) {})
	})
	if i < 0 || d.Paths[describedPath(routes[i])] == nil {
		return
	}
	path, method, status := describedPath(routes[i]), strings.ToLower(request.Method), fmt.Sprint(response.StatusCode)
	escape := strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace
	want, pointer := d.Paths[path][method].Responses[status], fmt.Sprintf("#/paths/%s/%s/responses/%s", escape(path), method, status)
	if want.Ref != "" {
		want, pointer = d.Components.Responses[filepath.Base(want.Ref)], want.Ref
	}
	_, known := d.Paths[path][method].Responses[status]
	media, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	switch {
	case want.Content["*/*"] != nil:
	case !known || media != "" && want.Content[media] == nil:
		t.Errorf("%s %s: the description has no %s of the type %q: %.300s", method, path, status, media, body)
	case media == "application/json" && len(body) < 200_000:
		checkSchema(t, pointer+"/content/application~1json/schema", body)
	}
}

func TestDescriptionHasExactlyTheRoutes(t *testing.T) {
	d, err := described()
	testbed.Check(t, err)
	var served, listed []string
	for _, rt := range routes {
		if rt.right != "" || rt.path == "/healthz" || rt.path == "/readyz" || strings.HasPrefix(rt.path, fileLinkPath) { // the rest is the inspector's files
			served = append(served, fmt.Sprintf("%s %s %s", describedPath(rt), strings.ToLower(rt.method), rt.right))
		}
	}
	for path, operations := range d.Paths {
		for method, operation := range operations {
			listed = append(listed, fmt.Sprintf("%s %s %s", path, method, operation.Right))
		}
	}
	for _, route := range slices.Concat(served, listed) {
		if isServed, isListed := slices.Contains(served, route), slices.Contains(listed, route); isServed != isListed {
			t.Errorf("%s: in routes.go %t, in docs/openapi.json %t", route, isServed, isListed)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.Components.Schemas {
		if _, err := d.compiler.Compile(d.file + "#/components/schemas/" + name); err != nil {
			t.Error(err)
		}
	}
}
