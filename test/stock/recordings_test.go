package stock_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// Clients attach before each turn of a recording, at seeded points inside it, and after it. When their responses end,
// all hold what the snapshot does.
func TestRecordings(t *testing.T) {
	var files [][2]string
	for format, glob := range map[string]string{"claude": "claude/*", "agui": "ag-ui/*", "pi": "pi/*"} {
		for _, path := range testbed.Recordings(t, glob) {
			files = append(files, [2]string{format, path})
		}
	}
	r := newRig(t)
	for _, file := range files {
		format, path := file[0], file[1]
		if strings.Contains(path, "-turn2") {
			continue // it follows its first turn
		}
		session := format + "." + filepath.Base(path)
		t.Run(session, func(t *testing.T) {
			t.Parallel()
			events := adapt(t, format, path)
			if second := strings.Replace(path, "-turn1", "-turn2", 1); second != path {
				if _, err := os.Stat(second); err == nil {
					events = append(events, adapt(t, format, second)...)
				}
			}
			r.play(t, session, events)
		})
	}
}

func adapt(t *testing.T, format, path string) (events []*envelope.Event) {
	data, err := os.ReadFile(path)
	testbed.Check(t, err)
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: format}, string(data))
	for i := range log.Events {
		events = append(events, &log.Events[i])
	}
	return events
}

// stretch is the events from the one that sets a session going to the one after which it rests or asks.
type stretch struct {
	first, last int
	question    bool
}

func stretchesOf(t *testing.T, events []*envelope.Event) (stretches []stretch) {
	p, first := projection.New(projection.Options{}), -1
	for i, e := range events {
		testbed.Check(t, p.Apply(e))
		switch status := p.Runtime().Status; {
		case first < 0 && (status == projection.Running || status == projection.Queued):
			first = i
		case first >= 0 && status != projection.Running && status != projection.Queued:
			question := e.Type == envelope.ActionRequired && bytes.Contains(e.Payload, []byte(`"ask_user"`))
			stretches, first = append(stretches, stretch{first, i, question}), -1
		}
	}
	return stretches
}

func (r *rig) play(t *testing.T, session string, events []*envelope.Event) {
	seed := fnv.New64a()
	_, _ = seed.Write([]byte(session))
	random := rand.New(rand.NewPCG(seed.Sum64(), 1))
	published := 0
	publish := func(through int) {
		for published <= through { // in small messages, so that a viewer gets many patches
			n := min(through+1-published, 1+random.IntN(8))
			r.publish(t, session, events[published:published+n]...)
			published += n
		}
	}
	stretches := stretchesOf(t, events)
	if len(stretches) == 0 {
		t.Fatal("the recording has no turn that ends")
	}
	regular := r.user(t, "aisdk", session) // it resumes in every stretch, with what it holds from the one before
	responses := map[string]*response{}
	for _, s := range stretches {
		attach := func(when string, wait bool) {
			for _, protocol := range protocols {
				u := r.user(t, protocol, session)
				if wait {
					u.waiting()
				}
				responses[protocol+" "+when] = u.attach()
			}
		}
		if published == 0 {
			attach("before", true)
		}
		points := []int{s.first + random.IntN(s.last-s.first), s.first + random.IntN(s.last-s.first)}
		slices.Sort(points)
		for i, point := range points {
			publish(point)
			attach(fmt.Sprintf("at event %d (%d)", point, i), false)
		}
		if responses["aisdk again"] == nil {
			responses["aisdk again"] = regular.attach()
		}
		publish(s.last)
		attach(fmt.Sprint("after event ", s.last), false)
		want := r.snapshotItems(t, session)
		for name, response := range responses {
			if !s.question || strings.HasPrefix(name, "agui") { // a question does not end an AI SDK response
				compare(t, name, response.end().Items, want, !strings.Contains(name, "after"))
				delete(responses, name)
			}
		}
	}
	publish(len(events) - 1)
	want := r.snapshotItems(t, session)
	for _, protocol := range protocols {
		compare(t, protocol+" at the end", r.user(t, protocol, session).attach().end().Items, want, false)
	}
}

// snapshotItems reads the stored snapshot, with no code of the translations.
func (r *rig) snapshotItems(t *testing.T, session string) (items []item) {
	testbed.Check(t, r.client.Await(t.Context(), session))
	head, err := r.client.Snapshot(t.Context(), session)
	testbed.Check(t, err)
	refs := func(ref string) (json.RawMessage, error) { return r.client.Ref(t.Context(), session, ref) }
	whole := func(value json.RawMessage, ref string) json.RawMessage {
		if ref != "" {
			value, err = refs(ref)
			testbed.Check(t, err)
		}
		return value
	}
	for _, part := range head.State.Messages {
		switch {
		case part.Type == projection.PartText && part.Text != "":
			items = append(items, item{Kind: part.Role, Text: part.Text, Subagent: part.SubagentID})
		case part.Type == projection.PartReasoning && part.Text != "":
			items = append(items, item{Kind: "reasoning", Text: part.Text, Subagent: part.SubagentID})
		case part.Type == projection.PartTool:
			tool := head.State.Tools[slices.IndexFunc(head.State.Tools, func(tool projection.Tool) bool { return tool.Order == part.Order })]
			call := item{Kind: "tool", ID: tool.ToolCallID, Name: tool.Name, Subagent: tool.SubagentID, Input: map[string]any{}}
			if input := whole(tool.Input, tool.InputRef); len(input) > 0 {
				testbed.Check(t, json.Unmarshal(input, &call.Input))
			}
			if output := whole(tool.Output, tool.OutputRef); len(output) > 0 {
				if call.Output = new(string); json.Unmarshal(output, call.Output) != nil {
					*call.Output = string(output)
				}
			}
			items = append(items, call)
		}
	}
	return items
}

// compare leaves prompts out for an AI SDK client that may have loaded its history before them: its stream has only replies.
// That may be so for any system message, since runtimes report those in mid-turn.
func compare(t *testing.T, who string, got, want []item, repliesOnly bool) {
	t.Helper()
	if strings.HasPrefix(who, "aisdk") {
		isPrompt := func(it item) bool { return it.Kind == "system" || it.Kind == "user" && repliesOnly }
		got, want = slices.DeleteFunc(got, isPrompt), slices.DeleteFunc(slices.Clone(want), isPrompt)
	}
	if len(got) != len(want) {
		t.Errorf("%s: %d items, and the snapshot has %d:\n%.1000s\n%.1000s", who, len(got), len(want), view{Items: got}, view{Items: want})
		return
	}
	for i, w := range want {
		g := got[i]
		if g.Kind != w.Kind || g.Text != w.Text || g.Name != w.Name || g.Subagent != w.Subagent || !strings.HasPrefix(g.ID, w.ID) ||
			!reflect.DeepEqual(g.Input, w.Input) || w.Output != nil && g.State != "output-denied" && !sameOutput(g.Output, *w.Output) {
			t.Errorf("%s: item %d is\n%.600s\nand in the snapshot\n%.600s", who, i, view{Items: got[i : i+1]}, view{Items: want[i : i+1]})
			return
		}
	}
}

func sameOutput(got *string, want string) bool {
	var a, b any
	return got != nil && (*got == want || json.Unmarshal([]byte(*got), &a) == nil && json.Unmarshal([]byte(want), &b) == nil && reflect.DeepEqual(a, b))
}
