package jsonx_test

import (
	"testing"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

func TestPatch(t *testing.T) {
	const document = `{"n":1,"list":[null,"a"],"":{"a/b~":null}}`
	const refused = ""
	for operations, want := range map[string]string{
		`{"op":"test","path":"/n","value":1.0}`:                                       document,
		`{"op":"test","path":"/list","value":[null,"\u0061"]}`:                        document,
		`{"op":"test","path":"//a~1b~0","value":null}`:                                document,
		`{"op":"test","path":"","value":{"":{"a/b~":null},"list":[null,"a"],"n":1}}`:  document,
		`{"op":"test","path":"/n","value":"1"}`:                                       refused,
		`{"op":"test","path":"/absent","value":null}`:                                 refused,
		`{"op":"test","path":"/list/0"}`:                                              refused,
		`{"op":"test","path":"/list/01","value":"a"}`:                                 refused,
		`{"op":"add","path":"/list/3","value":1}`:                                     refused,
		`{"op":"add","path":"/list/-1","value":1}`:                                    refused,
		`{"op":"add","path":"/list/","value":1}`:                                      refused,
		`{"op":"add","path":"/n/x","value":1}`:                                        refused,
		`{"op":"add","path":"/~2","value":1}`:                                         refused,
		`{"op":"add","path":"/x"}`:                                                    refused,
		`{"op":"replace","path":"/x","value":1}`:                                      refused,
		`{"op":"remove","path":"/list/-"}`:                                            refused,
		`{"op":"move","from":"/list","path":"/list/0"}`:                               refused,
		`{"op":"copy","from":"","path":"/a"},{"op":"copy","from":"","path":"/b"}`:     refused,
		`{"op":"remove","path":""}`:                                                   `null`,
		`{"op":"remove","path":"/"},{"op":"add","path":"/list/1","value":null}`:       `{"n":1,"list":[null,null,"a"]}`,
		`{"op":"move","from":"/n","path":"/list/-"},{"op":"remove","path":"/list/0"}`: `{"list":["a",1],"":{"a/b~":null}}`,
		`{"op":"copy","from":"/list","path":"/"},{"op":"remove","path":"//0"}`:        `{"n":1,"list":[null,"a"],"":["a"]}`,
	} {
		got, err := jsonx.Patch(jsonx.Value(document), nil, jsonx.Value("["+operations+"]").Items(), 100)
		if string(got) != want || (err != nil) != (want == refused) {
			t.Errorf("%s gives %s, %v; want %s", operations, got, err, want)
		}
	}
}
