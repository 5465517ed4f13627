package subjects

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestSpellings(t *testing.T) {
	for _, c := range []struct{ id, subject, key string }{
		{"s1", "s1", "s1"},
		{"acme.a b:1", "acme.a=20b:1", "acme.a=20b=3A1"},
		{"a=b", "a=3Db", "a=3Db"},
		{".a..b.", "=2Ea.=2Eb=2E", "=2Ea.=2Eb=2E"},
		{"*", "=2A", "=2A"},
		{"a.>.b*", "a.=3E.b*", "a.=3E.b=2A"},
		{"é\r\n", "é=0D=0A", "=C3=A9=0D=0A"},
	} {
		if subject, key := inSubject(c.id), InKey(c.id); subject != c.subject || key != c.key {
			t.Errorf("%q is spelled %q and %q, want %q and %q", c.id, subject, key, c.subject, c.key)
		}
	}
}

func TestEveryIDHasALegalSpellingThatReadsBack(t *testing.T) {
	legalKey := regexp.MustCompile(`^[-/_=a-zA-Z0-9]+(\.[-/_=a-zA-Z0-9]+)*$`)
	r := rand.New(rand.NewPCG(1, 1))
	alphabet := []rune("a2E.=*> \t:é/")
	log := Log{DefaultNamespace, 32}
	for range 20000 {
		var runes []rune
		for range 1 + r.IntN(6) {
			runes = append(runes, alphabet[r.IntN(len(alphabet))])
		}
		id := string(runes)
		for token := range strings.SplitSeq(inSubject(id), ".") {
			if token == "" || token == "*" || token == ">" || strings.ContainsAny(token, " \t") {
				t.Fatalf("%q is spelled %q in a subject", id, inSubject(id))
			}
		}
		partition, session, canonical, err := log.ParseStored(log.Stored(id))
		if !legalKey.MatchString(InKey(id)) || SessionOfKey(SessionKey(id)) != id || DefaultNamespace.Session(DefaultNamespace.Sync(id)) != id ||
			partition != log.Partition(id) || session != id || !canonical || err != nil {
			t.Fatalf("%q does not read back from %q and %q", id, inSubject(id), InKey(id))
		}
	}
}

func TestNoSpellingLeavesItsPrefix(t *testing.T) {
	for _, escaped := range []string{"acme=2Esecret", "a=b", "a=", "=4"} {
		if id := Unescape(escaped); id != escaped {
			t.Errorf("%q is read as %q", escaped, id)
		}
	}
}

func TestOtherSpellings(t *testing.T) {
	for id, want := range map[string]string{"a": "", "a b": "", "a:b": "a=3Ab", "a=b": "a=b", "a=20": ""} {
		stored := strings.Join(Log{DefaultNamespace, 1}.Misspelled(id), " ")
		if got := strings.TrimPrefix(stored, "agent.events.0."); got != want {
			t.Errorf("%q: got %q, want %q", id, got, want)
		}
	}
}

func TestLimits(t *testing.T) {
	for _, id := range []string{"", strings.Repeat("a", 257), "\xff"} {
		if CheckSession(id) == nil {
			t.Errorf("%q is accepted", id)
		}
	}
	if CheckSession(strings.Repeat("é", 128)) != nil || Namespace("a.b").Check() == nil || DefaultNamespace.Check() != nil {
		t.Error("a limit is misplaced")
	}
}
