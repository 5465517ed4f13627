package projection_test

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/projection"
)

func TestLargeCustomDataIsARefThatCanStillBePatched(t *testing.T) {
	stored, rows := new(archive), strings.Repeat("é", 30_000)
	p := projection.NewArchived(stored, projection.Options{})
	apply(t, p, `custom.updated name=table id=t data={"n":1,"rows":"`+rows+`"}`)
	p = stored.restart(t, p)
	apply(t, p, `custom.updated name=table id=t patch=[{"op":"replace","path":"/n","value":2}]`)
	apply(t, p, `custom.updated name=table id=t data="`+strings.Repeat("x", 1<<20)+`"`)
	s := stored.state(t, p)
	part := s.Messages[0]
	source, _ := stored.restore(t).Source(part.DataRef)
	if part.Data != nil || !strings.HasPrefix(part.DataPreview, `{"n":2,`) || source == nil || string(source.Whole) != `{"n":2,"rows":"`+rows+`"}` {
		t.Errorf("the part has the preview %.20q and the ref %q", part.DataPreview, part.DataRef)
	}
	if !stored.head.Complete || len(s.Diagnostics) != 1 || !strings.Contains(s.Diagnostics[0].Detail, "limit of 1 MiB") {
		t.Errorf("the head is complete: %v; the diagnostics are %+v", stored.head.Complete, s.Diagnostics)
	}
}
