package jsonx

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestPrefix(t *testing.T) {
	for _, unit := range []string{"a", "é", `\n`, `\\`, `\u0041`, `\ud83d\ude00`, `a\"`} {
		for count := range 300 {
			v := Value(`"` + strings.Repeat(unit, count) + `"`)
			if whole, prefix := v.Text(), string(v.Prefix(100)); !strings.HasPrefix(whole, prefix) || len(prefix) < min(100, len(whole)) {
				t.Fatalf("%d of %s: %q", count, unit, prefix)
			}
		}
	}
}

// FuzzParse holds the short cut against the standard library.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"a":"plain text, longer than a word","n":12,"in":{"b":"é\n","c":[1,{"d":null}],"e":0},"z":true}`,
		`{"in":{},"in":{"a":1},"x":-1.5e3}`, `{}`, `{"a":01}`, `{"a":1,}`, `{"a":"b"} x`, ` { "a" : "b" } `, "{\"a\":\"\x01\"}", `{"a":`, `{"\u0061":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var p Parser
		err := p.Parse(data, "in")
		var want map[string]json.RawMessage
		valid := json.Unmarshal(data, &want) == nil && want != nil
		if (err == nil) != valid {
			t.Fatalf("%q: %v, but the standard library says %t", data, err, valid)
		}
		if !valid || !utf8.Valid(data) || strings.Contains(strings.ToLower(string(data)), `\ud`) {
			return
		}
		same := func(members Object, text []byte) {
			var want map[string]json.RawMessage
			_ = json.Unmarshal(text, &want)
			got := map[string]string{}
			for _, m := range members {
				got[string(m.Name)] = string(m.Value)
			}
			for name, value := range want {
				if got[name] != string(value) || len(got) != len(want) {
					t.Fatalf("%q: got %q", text, got)
				}
			}
		}
		if same(p.Outer, data); p.InnerText != nil {
			same(p.Inner, p.InnerText)
		}
		if p.Flat && Deeper(data, 2) {
			t.Fatalf("%q is not flat", data)
		}
	})
}
