package testbed

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Schema returns a check that fails the test on JSON that does not fit a schema under docs/, or a fragment of one.
func Schema(t testing.TB, name string) func(data []byte) {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	schema, err := compiler.Compile(filepath.Join(Root(), "docs") + "/" + name)
	Check(t, err)
	return func(data []byte) {
		t.Helper()
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		Check(t, err)
		if err := schema.Validate(value); err != nil {
			t.Errorf("%.2000v", err)
		}
	}
}
