package projection_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// A viewer that resumes gets the rows of pages and head that changed after its cursor.
func TestAViewerResumesFromAnyCursorAcrossRewinds(t *testing.T) {
	rewinds := int64(0)
	forSeeds(t, func(t *testing.T, seed uint64, r *rand.Rand) {
		direct, stored := projection.New(projection.Options{}), new(archive)
		saved := projection.NewArchived(stored, projection.Options{})
		var earlier []projection.State
		for _, m := range eventgen.Messages(seed, eventgen.Session(seed, 300, eventgen.Options{Control: true}), false) {
			testbed.Check(t, direct.ApplyMessage(m))
			testbed.Check(t, saved.ApplyMessage(m))
			if earlier = append(earlier, direct.State()); r.IntN(4) == 0 {
				saved = stored.restart(t, saved)
			}
		}
		var all projection.View
		for _, page := range stored.pages {
			all.Apply(rowsOf(t, page))
		}
		all.Apply(saved.Unpaged(0))
		want := direct.State()
		for _, state := range earlier {
			var view projection.View
			view.Apply(state.Patch())
			changes := all.Patch()
			changes.Rows = changes.Since(state.Hydration.EventCount)
			view.Apply(changes)
			sameState(t, fmt.Sprint("resumed after event ", state.Hydration.EventCount), view.State(), want)
		}
		rewinds += want.Runtime.Rewind.Count
	})
	if rewinds == 0 {
		t.Error("no session was rewound")
	}
}

// chatTurn is one exchange of about 3 KB.
func chatTurn(i int) string {
	return fmt.Sprintf(`{"eventId":"p%d","type":"turn.submitted","turnId":"t%[1]d","status":"running","payload":{"text":"Prompt %[1]d"}}
{"eventId":"s%[1]d","type":"tool.started","toolCallId":"c%[1]d","payload":{"name":"Read"}}
{"eventId":"r%[1]d","type":"tool.result","toolCallId":"c%[1]d","payload":{"output":"ok"}}
{"eventId":"m%[1]d","type":"model.completed","payload":{"text":"Reply %[1]d %s"}}
{"eventId":"e%[1]d","type":"turn.completed"}`, i, strings.Repeat("word ", 100))
}

func rewindTo(t *testing.T, p *projection.Projector, prompt, text string) {
	t.Helper()
	event := fmt.Sprintf(`{"eventId":"edit-%s","type":"rewind.requested","payload":{"fromEventId":%[1]q,"text":%q}}`, prompt, text)
	testbed.Check(t, p.ApplyMessage(envelope.Message{Data: []byte(event)}))
}

func TestARewindCostsWhatItWithdraws(t *testing.T) {
	cost := func(turns int) (pagesRead, written int) {
		p, stored := flood(t, chatTurn, turns)
		p = stored.restart(t, p)
		stored.read, stored.written = 0, 0
		rewindTo(t, p, fmt.Sprint("p", turns-50), "")
		stored.save(t, p)
		pagesRead, written = stored.read, stored.written
		if parts := stored.state(t, p).Messages; len(parts) != 3*(turns-50) {
			t.Fatalf("%d parts are left of %d turns", len(parts), turns)
		}
		return pagesRead, written
	}
	read, written := cost(200)
	if moreRead, moreWritten := cost(4000); moreRead > read+2 || moreWritten > written*11/10 {
		t.Errorf("in a session 20 times as long it read %d pages for %d, and wrote %d bytes for %d", moreRead, read, moreWritten, written)
	}
}

func TestASmallStateStaysWholeHoweverOftenItIsRewound(t *testing.T) {
	stored := new(archive)
	p := projection.NewArchived(stored, projection.Options{})
	for i := range 40 {
		testbed.Check(t, p.ApplyMessage(envelope.Message{Data: []byte(chatTurn(i))}))
		if opening := p.Overview().Opening; opening != fmt.Sprint("Prompt ", i) {
			t.Fatalf("the session opens with %q", opening)
		}
		rewindTo(t, p, fmt.Sprint("p", i), "")
		if p = stored.restart(t, p); !stored.head.Complete {
			t.Fatalf("the head is not whole after %d rewinds", i+1)
		}
	}
}
