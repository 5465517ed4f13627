package projection_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// archive keeps what a projector saves, as a snapshot would.
type archive struct {
	pages, index  [][]byte
	head          projection.Saved
	written, read int // bytes and pages
}

func (a *archive) Page(number int64) ([]byte, error) {
	a.read++
	return a.pages[number-1], nil
}

func (a *archive) Index(uint64) (map[int64][]byte, bool, error) {
	blocks := map[int64][]byte{}
	for i, block := range a.index {
		blocks[int64(i+1)] = block
	}
	return blocks, false, nil
}

func (a *archive) save(t testing.TB, p *projection.Projector) {
	t.Helper()
	if a.head = p.Save(nil); p.Err() != nil {
		t.Fatal(p.Err())
	}
	size := len(a.head.State) + len(a.head.Fold)
	if size > 52<<10 {
		t.Fatalf("the head has %d bytes", size)
	}
	a.written += size + len(a.head.Index)
	for _, page := range a.head.Pages {
		a.pages = append(a.pages[:page.Number-1], page.Data)
		a.written += len(page.Data)
	}
	if a.head.Index != nil {
		a.index = append(a.index, a.head.Index)
	}
}

func (a *archive) headState(t testing.TB) (state projection.State) {
	t.Helper()
	if !utf8.Valid(a.head.State) || !utf8.Valid(a.head.Fold) {
		t.Fatal("the head is not valid UTF-8")
	}
	if err := json.Unmarshal(a.head.State, &state); err != nil {
		t.Fatal(err)
	}
	return state
}

// restart saves a projector and returns another, restored from that.
func (a *archive) restart(t testing.TB, p *projection.Projector) *projection.Projector {
	t.Helper()
	a.save(t, p)
	return a.restore(t)
}

func (a *archive) restore(t testing.TB) *projection.Projector {
	t.Helper()
	restored, err := projection.Restore(a.headState(t), a.head.Fold, a, projection.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return restored
}

// state saves a projector and joins the pages and the head.
func (a *archive) state(t testing.TB, p *projection.Projector) projection.State {
	t.Helper()
	if a.save(t, p); a.head.Complete {
		return a.headState(t)
	}
	var view projection.View
	for _, data := range a.pages {
		view.Apply(rowsOf(t, data))
	}
	view.Apply(a.headState(t).Patch())
	return view.State()
}

func rowsOf(t testing.TB, data []byte) *projection.Patch {
	t.Helper()
	var page struct{ Rows projection.Rows }
	if err := json.Unmarshal(data, &page); err != nil || !utf8.Valid(data) {
		t.Fatalf("a page is not valid: %v", err)
	}
	return &projection.Patch{Rows: page.Rows}
}

// sameState fails with the first place at which two states differ.
func sameState(t testing.TB, what string, got, want projection.State) {
	t.Helper()
	a, b := jsonx.Must(got), jsonx.Must(want)
	if string(a) == string(b) {
		return
	}
	at := 0
	for at < len(a) && at < len(b) && a[at] == b[at] {
		at++
	}
	from := max(at-500, 0)
	t.Fatalf("%s: the states differ at byte %d\n got …%s\nwant …%s", what, at, a[from:min(at+300, len(a))], b[from:min(at+300, len(b))])
}

func TestACardInAPageFollowsItsTitle(t *testing.T) {
	stored := new(archive)
	p := projection.NewArchived(stored, projection.Options{})
	for i, line := range []string{
		"artifact.changed artifactId=a title=Draft", "model.completed text=" + strings.Repeat("x", 20<<10),
		"model.completed text=" + strings.Repeat("y", 2000), "artifact.changed artifactId=a title=Final",
	} {
		if err := p.ApplyMessage(envelope.Message{Data: eventOf(t, line, uint64(i))}); err != nil {
			t.Fatal(err)
		}
		if p = stored.restart(t, p); i == 2 && slices.ContainsFunc(p.State().Messages, func(part projection.Part) bool { return part.ArtifactID != "" }) {
			t.Fatal("the card is still in the head")
		}
	}
	if parts := stored.state(t, p).Messages; len(parts) != 3 || parts[0].Text != "Final" {
		t.Errorf("there are %d parts, and the first says %.20q", len(parts), parts[0].Text)
	}
}
