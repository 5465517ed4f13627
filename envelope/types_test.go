package envelope

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// firstColumn returns the names in code type in the first column of the tables under a heading.
func firstColumn(t *testing.T, file, heading string) (names []string) {
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(data), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]*)\|`).FindAllStringSubmatch(section, -1) {
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(row[1], -1) {
			names = append(names, name[1])
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestTheDocsListEveryKnownTypeAndNoOther(t *testing.T) {
	if known, listed := slices.Sorted(slices.Values(Types())), firstColumn(t, "../docs/events.md", "Types"); !slices.Equal(known, listed) {
		t.Errorf("known types\n%v\nlisted types\n%v", known, listed)
	}
	if known, listed := slices.Sorted(maps.Keys(agentTypes)), firstColumn(t, "../docs/events.md", "The agent:event shape"); !slices.Equal(known, listed) || len(known) != 27 {
		t.Errorf("agent:event types\n%v\nlisted types\n%v", known, listed)
	}
}

func TestEveryAgentEventBecomesAKnownType(t *testing.T) {
	for wire := range agentTypes {
		e := new(Decoder).Decode([]byte(`{"seq":1,"epoch":"1.1","type":"` + wire + `","payload":{}}`))
		if !slices.Contains(types, e.Type) || e.Err() != nil {
			t.Errorf("%s became %s: %v", wire, e.Type, e.Err())
		}
	}
}
