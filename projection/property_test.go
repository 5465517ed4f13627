package projection_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

var seeds = flag.Int("seeds", 0, "how many generated sessions each property is tried on (default 5, or 12 with -all)")

func forSeeds(t *testing.T, test func(t *testing.T, seed uint64, r *rand.Rand)) {
	for seed := range uint64(cmp.Or(*seeds, testbed.Size(5, 12))) {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, seed, rand.New(rand.NewPCG(seed, 2))) }) {
			return
		}
	}
}

// checkInvariants holds what is true of every state.
func checkInvariants(t testing.TB, s projection.State) {
	t.Helper()
	if data := jsonx.Must(s); !utf8.Valid(data) || !json.Valid(data) {
		t.Fatal("the state is not valid UTF-8 and JSON")
	}
	events, background := int64(0), 0
	for _, entry := range s.Timeline {
		events += entry.EventCount
	}
	nodes := map[int64]string{}
	for _, n := range s.Graph {
		if n.ParentID != "" && nodes[n.ParentOrder] != n.ParentID && !slices.ContainsFunc(s.Graph, func(p projection.Node) bool { return p.Order == n.ParentOrder }) {
			t.Fatalf("the parent of the node %d does not exist", n.Order)
		}
		nodes[n.Order] = n.NodeID
		open := n.Status == projection.Running || n.Status == projection.Queued || n.Status == projection.Waiting
		if open && !n.Implied && slices.Contains([]string{"task", "job", "subagent", "worker"}, n.NodeType) {
			background++
		}
	}
	switch {
	case events != s.Hydration.EventCount:
		t.Fatalf("the timeline counts %d events, and hydration %d", events, s.Hydration.EventCount)
	case s.Runtime.PendingActions != len(s.ReadModel.PendingActions):
		t.Fatalf("%d actions are pending, and the runtime counts %d", len(s.ReadModel.PendingActions), s.Runtime.PendingActions)
	case s.Runtime.BackgroundWork != background:
		t.Fatalf("%d nodes are at work, and the runtime counts %d", background, s.Runtime.BackgroundWork)
	case s.Runtime.Status == projection.Waiting && s.Runtime.PendingActions == 0:
		t.Fatal("the session waits for nothing")
	}
}

func TestApplyingOneByOneEqualsProjecting(t *testing.T) {
	p := projection.New(projection.Options{})
	forSeeds(t, func(t *testing.T, seed uint64, _ *rand.Rand) {
		events := eventgen.Session(seed, 300, eventgen.Options{Control: true})
		p.Reset()
		for i := range events {
			if err := p.Apply(&events[i]); err != nil {
				t.Fatal(err)
			}
			if i%50 == 0 {
				checkInvariants(t, p.State())
			}
		}
		want := projection.Project(events, projection.Options{})
		sameState(t, "one by one", p.State(), want)
		p.Hydrate(events)
		sameState(t, "hydrated", p.State(), want)
		p.Hydrate(nil)
		sameState(t, "hydrated with nothing", p.State(), projection.Project(nil, projection.Options{}))
	})
}

func TestDuplicatesAndReorderingChangeNoView(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, r *rand.Rand) {
		events := eventgen.Session(seed, 300, eventgen.Options{})
		// The log alone orders two runtimes or epochs, so only the runs of one runtime are shuffled.
		shuffled := slices.Clone(events)
		for start, end := 0, 0; start < len(events); start = end {
			for end < len(events) && events[end].RuntimeID == events[start].RuntimeID && events[end].Epoch == events[start].Epoch {
				end++
			}
			run := shuffled[start:end]
			r.Shuffle(len(run), func(i, j int) { run[i], run[j] = run[j], run[i] })
		}
		var disturbed []envelope.Event
		for i, e := range shuffled {
			if disturbed = append(disturbed, e); r.IntN(4) == 0 {
				disturbed = append(disturbed, shuffled[r.IntN(i+1)])
			}
		}
		got := projection.Project(disturbed, projection.Options{})
		if got.Hydration.Duplicates != int64(len(disturbed)-len(events)) {
			t.Fatalf("%d duplicates were counted of %d", got.Hydration.Duplicates, len(disturbed)-len(events))
		}
		got.Hydration.Duplicates = 0
		sameState(t, "disturbed", got, projection.Project(events, projection.Options{}))
	})
}

func TestSavingAndRestoringChangesNothing(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, r *rand.Rand) {
		direct := projection.New(projection.Options{})
		stored := new(archive)
		restarted := projection.NewArchived(stored, projection.Options{})
		for _, m := range eventgen.Messages(seed, eventgen.Session(seed, 600, eventgen.Options{Control: true}), seed%3 == 0) {
			if direct.ApplyMessage(m) != nil || restarted.ApplyMessage(m) != nil {
				t.Fatal(restarted.Err())
			}
			switch r.IntN(6) {
			case 0:
				restarted = stored.restart(t, restarted)
			case 1:
				stored.save(t, restarted)
			}
			if got, want := restarted.Deadline(), direct.Deadline(); !got.Equal(want) {
				t.Fatalf("the deadline is %v, want %v", got, want)
			}
		}
		sameState(t, "restored", stored.state(t, restarted), direct.State())
		checkInvariants(t, direct.State())
	})
}

// A head reuses the JSON of the last one, which must never show. Joining pages derives the repeated lists anew, so the
// head is also held against its own rows.
func TestEveryHeadIsUpToDate(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, r *rand.Rand) {
		direct := projection.New(projection.Options{})
		stored := new(archive)
		saved := projection.NewArchived(stored, projection.Options{})
		var paged projection.View
		for _, m := range eventgen.Messages(seed, eventgen.Session(seed, 300, eventgen.Options{Control: true}), seed%3 == 0) {
			if direct.ApplyMessage(m) != nil || saved.ApplyMessage(m) != nil {
				t.Fatal(saved.Err())
			}
			if r.IntN(4) == 0 {
				continue
			}
			stored.save(t, saved)
			head := stored.headState(t)
			want := head.Patch().PartialState()
			if stored.head.Complete {
				want = direct.State()
			}
			checkScreen(t, head, direct.State())
			sameState(t, fmt.Sprint("the head after message ", m.Seq), head, want)
			for _, page := range stored.head.Pages {
				paged.Apply(rowsOf(t, page.Data))
			}
			var whole projection.View
			whole.Apply(paged.Patch())
			whole.Apply(head.Patch())
			sameState(t, fmt.Sprint("the state after message ", m.Seq), whole.State(), direct.State())
			if r.IntN(8) == 0 {
				saved = stored.restore(t)
			}
		}
	})
}

func TestTwoRunsGiveTheSameBytes(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, _ *rand.Rand) {
		run := func() []byte {
			stored := new(archive)
			p := projection.NewArchived(stored, projection.Options{})
			for _, m := range eventgen.Messages(seed, eventgen.Session(seed, 300, eventgen.Options{Control: true}), true) {
				if _ = p.ApplyMessage(m); m.Seq%10 == 0 {
					stored.save(t, p)
				}
			}
			return bytes.Join(append(stored.pages, stored.head.State, stored.head.Fold), nil)
		}
		if first, second := run(), run(); !bytes.Equal(first, second) {
			t.Fatal("two runs saved different bytes")
		}
	})
}

func TestPatchesBuildTheState(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, r *rand.Rand) {
		p := projection.New(projection.Options{})
		feed := p.Feed()
		var view, short projection.View
		for _, m := range eventgen.Messages(seed, eventgen.Session(seed, 400, eventgen.Options{Control: true}), seed%3 == 0) {
			for line := range bytes.Lines(m.Data) {
				if m.Data = line; p.ApplyMessage(m) != nil {
					t.Fatal(p.Err())
				}
				if r.IntN(4) == 0 {
					continue
				}
				delta, isDelta := feed.Delta()
				if isDelta && r.IntN(2) == 0 {
					feed.Skip()
					view.Apply(expand(view.State(), delta))
					short.Apply(expand(short.State(), delta))
					continue
				}
				patch := feed.Next()
				if patch == nil {
					continue
				}
				if view.Apply(patch); isDelta {
					patch = expand(short.State(), delta)
				}
				short.Apply(patch)
			}
		}
		if patch := feed.Next(); patch != nil {
			view.Apply(patch)
			short.Apply(patch)
		}
		sameState(t, "from patches", view.State(), p.State())
		sameState(t, "from deltas", short.State(), p.State())
	})
}

// expand does what the documentation of Delta says.
func expand(s projection.State, d projection.Delta) *projection.Patch {
	part := s.Messages[slices.IndexFunc(s.Messages, func(p projection.Part) bool { return p.Order == d.Order })]
	entry := s.Timeline[slices.IndexFunc(s.Timeline, func(e projection.Entry) bool { return e.Order == d.Order })]
	s.Hydration.EventCount += d.Count
	s.Runtime.LatestEventID, s.Runtime.LatestSequence = d.LatestEventID, d.LatestSequence
	part.Text, part.Rev = part.Text+d.Text, s.Hydration.EventCount
	entry.EventCount, entry.Rev = entry.EventCount+d.Count, part.Rev
	return &projection.Patch{Rows: projection.Rows{Messages: []projection.Part{part}, Timeline: []projection.Entry{entry}}, Runtime: &s.Runtime, Hydration: &s.Hydration}
}

func FuzzFold(f *testing.F) {
	for seed := range uint64(8) {
		var log []byte
		for _, e := range eventgen.Session(seed, 40, eventgen.Options{Control: true}) {
			if len(e.Payload) < 400 {
				log = append(e.AppendJSON(log), '\n')
			}
		}
		f.Add(log)
	}
	for _, script := range scenarioScripts(f) {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, log []byte) {
		direct := projection.New(projection.Options{})
		stored := new(archive)
		restarted := projection.NewArchived(stored, projection.Options{})
		m := envelope.Message{Time: eventgen.Start}
		for line := range bytes.Lines(log) {
			m.Seq, m.Data, m.Time = m.Seq+1, line, m.Time.Add(400e6)
			if direct.ApplyMessage(m) != nil || restarted.ApplyMessage(m) != nil {
				t.Fatal(restarted.Err())
			}
			if m.Seq%3 == 0 {
				restarted = stored.restart(t, restarted)
			}
		}
		checkInvariants(t, direct.State())
		if direct.Overview().DeletedAt == 0 {
			sameState(t, "restored", stored.state(t, restarted), direct.State())
		}
	})
}
