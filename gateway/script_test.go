package gateway

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// script writes a session at random, with the faults of a real one.
type script struct {
	rand                 *rand.Rand
	epoch, sequence, ids int
	past, prompts        []string
}

func newScript(seed uint64) *script { return &script{rand: rand.New(rand.NewPCG(seed, 0)), epoch: 1} }

func (s *script) event(eventType, members string, args ...any) string {
	s.sequence++
	line := fmt.Sprintf(`{"eventId":"e%d#%d","epoch":%[1]d,"sequence":%[2]d,"runtimeId":"r","type":%q%s}`, s.epoch, s.sequence, eventType, fmt.Sprintf(members, args...))
	s.past = append(s.past, line)
	return line
}

func (s *script) next() string {
	recent := s.ids - s.rand.IntN(2)
	switch n := s.rand.IntN(100); {
	case n < 45:
		text := []string{"a", " word", `\n`, "世界", `\ud83d`, `\ude00`, strings.Repeat("long ", 400)}[s.rand.IntN(7)]
		return s.event([]string{"model.delta", "model.delta", "reasoning.delta"}[n%3], `,"payload":{"messageId":"m%d","delta":"%s"}`, s.ids/3, text)
	case n < 50:
		return s.event("model.completed", `,"payload":{"messageId":"m%d","continues":true,"text":"%s"}`, s.ids/3, strings.Repeat("final ", n-45))
	case n < 60:
		s.ids++
		return s.event("tool.started", `,"toolCallId":"c%d","payload":{"name":"Bash"}`, s.ids)
	case n < 64:
		return s.event("tool.args", `,"toolCallId":"c%d","payload":{"delta":"{"}`, recent)
	case n < 72:
		return s.event("tool.result", `,"toolCallId":"c%d","payload":{"output":"%s"}`, recent, strings.Repeat("out ", s.rand.IntN(700)))
	case n < 76:
		return s.event("action.required", `,"actionId":"a%d","toolCallId":"c%[1]d","payload":{"durable":%t}`, recent, n == 75)
	case n < 79:
		return s.event("action.resolved", `,"actionId":"a%d","payload":{"decision":"allow"}`, recent)
	case n < 85:
		return s.event([]string{"turn.started", "turn.started", "turn.completed", "turn.failed"}[n%4], `,"turnId":"t%d"`, s.ids/4)
	case n < 89:
		return s.event([]string{"subagent.started", "subagent.completed", "task.started", "handoff.requested"}[n%4], `,"subagentId":"s%d","taskId":"k%[1]d"`, s.ids/5)
	case n < 91:
		return s.event("session.updated", `,"payload":{"title":%s}`, []string{"null", `"A title"`}[n%2])
	case n < 92:
		return s.event("message.retracted", "")
	case n < 93:
		return s.event("", "") // invalid
	case n < 94:
		s.epoch, s.sequence = s.epoch+1, 0
		return s.event("turn.started", `,"turnId":"t%d"`, s.ids)
	case n < 96:
		return fmt.Sprintf(`{"eventId":"late%d","epoch":0,"type":"model.delta","payload":{"delta":"fenced"}}`, s.rand.Uint32())
	case n < 98:
		s.prompts = append(s.prompts, fmt.Sprintf("e%d#%d", s.epoch, s.sequence+1))
		return s.event("turn.submitted", `,"payload":{"text":"go on"}`)
	case n < 99 && len(s.prompts) > 0:
		from := s.prompts[len(s.prompts)-1]
		if s.prompts = s.prompts[:len(s.prompts)-1]; s.rand.IntN(2) == 0 {
			return s.event("history.rewound", `,"payload":{"fromEventId":%q}`, from)
		}
		return fmt.Sprintf(`{"eventId":"edit%d","type":"rewind.requested","payload":{"fromEventId":%q,"text":"again"}}`, s.rand.Uint32(), from)
	case len(s.past) > 0:
		return s.past[s.rand.IntN(len(s.past))]
	}
	return s.next()
}

// message returns a few events, of which two may have changed places.
func (s *script) message() []string {
	epoch, lines := s.epoch, make([]string, 1+s.rand.IntN(2)*s.rand.IntN(12))
	for i := range lines {
		lines[i] = s.next()
	}
	if i := s.rand.IntN(len(lines)); i > 0 && epoch == s.epoch && s.sequence > 2*len(lines) {
		lines[i-1], lines[i] = lines[i], lines[i-1]
	}
	return lines
}

// tab holds a state by the rules of docs/http.md, from nothing but what the gateway sends.
type tab struct {
	session   string
	view      projection.View
	hydration projection.Hydration
	cursor    string

	snapshots, pages, deltas int
}

func (b *tab) join(p *projection.Patch) {
	if b.view.Apply(p); p.Hydration != nil {
		b.hydration = *p.Hydration
	}
}

func (b *tab) apply(g door, f sseFrame) {
	t := g.t
	t.Helper()
	switch b.cursor = f.id; {
	case f.event == "snapshot":
		var head snapshot.Head
		testbed.Check(t, jsonx.Unmarshal(f.data, &head))
		checkSchema(t, "#/components/schemas/Snapshot", f.data)
		if len(f.data) > 2*snapshot.MaxHeadBytes { // a head, and what has changed since
			t.Errorf("a snapshot of %d bytes", len(f.data))
		}
		b.view, b.snapshots = projection.View{}, b.snapshots+1
		b.load(g, head.Pages)
		b.join(head.State.Patch())
	case f.data[0] == '{':
		var patch projection.Patch
		testbed.Check(t, jsonx.Unmarshal(f.data, &patch))
		if len(f.data) < 2000 {
			checkSchema(t, "#/components/schemas/Patch", f.data)
		}
		b.join(&patch)
	default:
		checkSchema(t, "#/components/schemas/TextDelta", f.data)
		var order, n int64
		var text string
		runtime := b.view.Runtime()
		testbed.Check(t, json.Unmarshal(f.data, &[]any{&order, &text, &n, &runtime.LatestEventID, &runtime.LatestSequence}))
		timeline := b.view.Rows().Timeline
		part, entry, hydration := *b.view.Part(order), timeline[slices.IndexFunc(timeline, func(e projection.Entry) bool { return e.Order == order })], b.hydration
		part.Text, entry.EventCount, hydration.EventCount = part.Text+text, entry.EventCount+n, hydration.EventCount+n
		part.Rev, entry.Rev = hydration.EventCount, hydration.EventCount
		b.deltas++
		b.join(&projection.Patch{Rows: projection.Rows{Messages: []projection.Part{part}, Timeline: []projection.Entry{entry}}, Runtime: &runtime, Hydration: &hydration})
	}
}

func (b *tab) load(g door, refs []snapshot.PageRef) {
	for _, ref := range refs {
		var page snapshot.Page
		g.get(pathOf(b.session, fmt.Sprintf("/pages/%s?pieces=%d", ref.ID, ref.Pieces))).is(200).into(&page)
		b.load(g, page.Pages)
		b.view.Apply(&projection.Patch{Rows: page.Rows})
		b.pages++
	}
}

func (b *tab) connect(g door) *viewer {
	return g.with("Last-Event-ID", b.cursor).view(pathOf(b.session, "/stream"))
}

// read takes frames until the tab holds at least count events, and at least one frame.
func (b *tab) read(g door, v *viewer, count int64) (frames []sseFrame) {
	g.t.Helper()
	for len(frames) == 0 || b.hydration.EventCount < count {
		before := b.hydration.EventCount
		f, err := v.next()
		testbed.Check(g.t, err)
		if b.apply(g, f); b.hydration.EventCount < before && f.event != "snapshot" {
			g.t.Fatalf("the viewer went back from event %d to %d", before, b.hydration.EventCount)
		}
		frames = append(frames, f)
	}
	return frames
}

func sameState(t *testing.T, got, want projection.State) {
	t.Helper()
	a, b := string(jsonx.Must(got)), string(jsonx.Must(want))
	if a != b {
		i := 0
		for i < min(len(a), len(b)) && a[i] == b[i] {
			i++
		}
		t.Fatalf("the states differ at byte %d:\n got …%.700s\nwant …%.700s", i, a[max(i-350, 0):], b[max(i-350, 0):])
	}
}
