package gateway

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

func resumeSeeds() int { return testbed.Size(3, 6) }

// scripted is a session that a script writes, with a fold of its own as the judge.
type scripted struct {
	*script
	rig     *rig
	session string
	fold    *projection.Projector
	applied []envelope.Event
}

func (r *rig) scripted(seed uint64) *scripted {
	s := &scripted{script: newScript(seed), rig: r, session: fmt.Sprint("s", seed)}
	s.fold = projection.New(projection.Options{Observe: func(o *projection.Outcome) {
		if o.Verdict == projection.Applied {
			s.applied = append(s.applied, o.Event.Clone())
		}
	}})
	return s
}

func (s *scripted) publish(lines ...string) {
	s.rig.publish(s.session, lines...)
	testbed.Check(s.rig.t, s.fold.ApplyMessage(envelope.Message{Data: []byte(strings.Join(lines, "\n"))}))
}

func (s *scripted) grow(messages int) {
	for range messages {
		s.publish(s.message()...)
	}
}

func (s *scripted) count() int64 { return int64(len(s.applied)) }

func TestViewerCutAtAnyFrameResumesOnAnotherGateway(t *testing.T) {
	r := newRig(t).work()
	gateways := []door{r.gateway(Config{}), r.gateway(Config{})}
	var pages, deltas, resumes int
	var rewinds int64
	for seed := range uint64(resumeSeeds()) {
		t.Log("seed", seed)
		s := r.scripted(seed)
		s.grow(int(seed%3) * 60) // from an empty session, and from paged ones
		if s.count() > 0 {
			r.stored(s.session)
		}
		b := &tab{session: s.session}
		for cut := range 25 {
			g, snapshots := gateways[cut%2], b.snapshots
			v := b.connect(g)
			b.read(g, v, 0)
			s.grow(s.rand.IntN(8))
			if target := b.hydration.EventCount + s.rand.Int64N(1+s.count()-b.hydration.EventCount); target > b.hydration.EventCount {
				b.read(g, v, target)
			}
			_ = v.body.Close()
			if b.snapshots == snapshots {
				resumes++
			}
			if s.grow(s.rand.IntN(6)); cut%5 == 0 && s.count() > 0 { // the cursor then lies behind the stored head
				r.stored(s.session)
			}
		}
		s.publish(s.event("runtime.notice", ""))
		v := b.connect(gateways[1])
		b.read(gateways[1], v, s.count())
		_ = v.body.Close()
		want := r.stored(s.session)
		sameState(t, b.view.State(), want.State)
		if head, _ := r.client.Head(t.Context(), s.session); head.Complete || b.cursor != want.Cursor {
			t.Errorf("the head is complete: %v; the cursors are %s and %s", head.Complete, b.cursor, want.Cursor)
		}
		pages, deltas, rewinds = pages+b.pages, deltas+b.deltas, rewinds+want.State.Runtime.Rewind.Count
	}
	if pages == 0 || deltas == 0 || rewinds == 0 || resumes < resumeSeeds()*20 {
		t.Errorf("the viewers had %d pages, %d short deltas, %d rewinds and %d resumes without a snapshot", pages, deltas, rewinds, resumes)
	}
}

// replayOver asks a gateway, or a worker if the door is nil.
func (r *rig) replayOver(g *door, session string, request client.ReplayRequest) (page client.ReplayPage) {
	r.t.Helper()
	if g == nil {
		testbed.Eventually(r.t, func() bool {
			reply, err := r.store.Conn.Request(r.store.NS.Sync(session), jsonx.Must(request), testbed.Patience)
			return err == nil && jsonx.Unmarshal(reply.Data, &page) == nil && page.Events != nil
		}, "a worker replays")
		return page
	}
	query := url.Values{"lastSeq": {fmt.Sprint(request.LastSeq)}, "instanceId": {request.InstanceID}, "epoch": {request.Epoch.String()}, "cursor": {request.Cursor}}
	if request.Limit > 0 {
		query.Set("limit", fmt.Sprint(request.Limit))
	}
	g.get(pathOf(session, "/events?"+query.Encode())).is(200).into(&page)
	return page
}

// eventIDs leaves the requests out: whether one is replayed depends on when it is asked for.
func eventIDs(events []envelope.Event) (ids []string) {
	for _, e := range events {
		if e.Type != envelope.ActionRequired {
			ids = append(ids, e.EventID)
		}
	}
	return ids
}

func decodeAll(t *testing.T, texts []json.RawMessage) []envelope.Event {
	events := make([]envelope.Event, len(texts))
	for i, text := range texts {
		testbed.Check(t, events[i].UnmarshalJSON(text))
	}
	return events
}

func TestReplayCutAnywhereResumesAnywhere(t *testing.T) {
	r := newRig(t).work()
	a, b := r.gateway(Config{}), r.gateway(Config{})
	doors := []*door{&a, &b, nil}
	for seed := range uint64(resumeSeeds()) {
		t.Log("seed", seed)
		s := r.scripted(seed)
		s.grow(60)
		var got []envelope.Event
		request := client.ReplayRequest{}
		for turn, more := 0, true; more; turn++ {
			if turn < 15 {
				s.grow(s.rand.IntN(10))
			}
			if turn%4 == 0 {
				r.stored(s.session)
			}
			request.Limit = 1 + s.rand.IntN(60)
			page := r.replayOver(doors[turn%3], s.session, request)
			if page.Gap || page.Reset || len(page.Events) > request.Limit {
				t.Fatalf("%+v gave %d events, gap %v, reset %v", request, len(page.Events), page.Gap, page.Reset)
			}
			for _, e := range decodeAll(t, page.Events) {
				pending := slices.ContainsFunc(page.Pending, func(a projection.Action) bool { return a.ActionID == e.ActionID })
				if got = append(got, e); e.Type == envelope.ActionRequired && !pending {
					t.Fatalf("the request %s is replayed, and is not pending", e.EventID)
				}
			}
			request.Cursor, more = page.Cursor, page.More || turn < 15
		}
		if want := eventIDs(s.applied); !slices.Equal(eventIDs(got), want) {
			t.Fatalf("replayed %v\nwant %v", eventIDs(got), want)
		}

		epoch := envelope.EpochNumber(int64(s.epoch))
		for turn := range 6 {
			lastSeq := int64(s.rand.IntN(s.sequence + 1))
			want := slices.DeleteFunc(slices.Clone(s.applied), func(e envelope.Event) bool { return e.Epoch != epoch || e.Sequence <= lastSeq })
			page := r.replayOver(doors[turn%3], s.session, client.ReplayRequest{LastSeq: lastSeq, InstanceID: "r", Epoch: epoch})
			sequenced := slices.DeleteFunc(decodeAll(t, page.Events), func(e envelope.Event) bool { return envelope.IsControl(e.Type) })
			if got := eventIDs(sequenced); !slices.Equal(got, eventIDs(want)) || page.Reset || page.Gap {
				t.Fatalf("after e%d#%d (reset %v, gap %v): replayed %v\nwant %v", s.epoch, lastSeq, page.Reset, page.Gap, got, eventIDs(want))
			}
		}
		if page := r.replayOver(doors[seed%3], s.session, client.ReplayRequest{LastSeq: 1, Epoch: envelope.EpochNumber(0)}); !page.Reset {
			t.Error("a replaced epoch gives no reset")
		}
	}
}

func TestReplayTellsOfAGapAndKeepsCredentialsOut(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	for seq := 1; seq <= 10; seq++ {
		r.publish("s", fmt.Sprintf(`{"seq":%d,"epoch":"7","instanceId":"i","type":"text_delta","payload":{"text":"x"}}`, seq))
	}
	r.publish("s", `{"seq":11,"epoch":"7","instanceId":"i","type":"device_status","payload":{"token":"hunter2"}}`)
	r.stored("s")
	if body := g.get(pathOf("s", "/events?lastSeq=9&epoch=7")).is(200, `"reset":false`, `"sequence":10`).body; strings.Contains(string(body), "hunter2") {
		t.Errorf("a credential in %s", body)
	}
	testbed.Check(t, r.store.Purge(t.Context(), r.store.NS.LogStream(), r.store.Log.Stored("s"), 6))
	for _, d := range []*door{&g, nil} {
		for lastSeq, gap := range map[int64]bool{2: true, 4: true, 5: false, 8: false} {
			if page := r.replayOver(d, "s", client.ReplayRequest{LastSeq: lastSeq}); page.Gap != gap || len(page.Events) != int(11-max(lastSeq, 5)) {
				t.Errorf("after %d: gap %v with %d events", lastSeq, page.Gap, len(page.Events))
			}
		}
	}
	g.get(pathOf("s", "/events?cursor=nonsense")).is(400, "bad_cursor")
	g.get(pathOf("s", "/events?lastSeq=-1")).is(400, "lastSeq")
}

// Every cursor that a viewer was given, by a stream or by a replay, resumes to the snapshot.
func TestEveryCursorResumes(t *testing.T) {
	r := newRig(t).work()
	a, b := r.gateway(Config{}), r.gateway(Config{})
	s := r.scripted(0)
	live := &tab{session: s.session}
	v := live.connect(a)
	frames := live.read(a, v, 0)
	for _, step := range []func() string{
		func() string { return s.event("turn.started", "") },
		func() string { return s.event("model.delta", `,"payload":{"delta":"one "}`) },
		func() string { return s.event("model.delta", `,"payload":{"delta":"two"}`) },
		func() string { return s.event("tool.started", `,"toolCallId":"c"`) },
		func() string { return s.event("action.required", `,"actionId":"a","toolCallId":"c"`) },
		func() string {
			return `{"eventId":"yes","type":"action.answered","actionId":"a","payload":{"decision":"allow"}}`
		},
		func() string { return s.event("tool.result", `,"toolCallId":"c"`) },
		func() string { s.epoch, s.sequence = 2, 0; return s.event("turn.started", "") },
		func() string { return s.event("model.delta", `,"payload":{"delta":"hi"}`) },
	} {
		s.publish(step())
		frames = append(frames, live.read(a, v, s.count())...)
	}
	want := r.stored(s.session).State
	if len(want.Actions) != 1 || want.Actions[0].Status != projection.Resolved {
		t.Fatalf("the actions are %+v", want.Actions)
	}
	for cut := range len(frames) + 1 {
		resumed := &tab{session: s.session}
		for _, f := range frames[:cut] {
			resumed.apply(a, f)
		}
		_ = resumed.connect(a).body.Close() // a connection that gives nothing moves nothing
		resumed.read(b, resumed.connect(b), s.count())
		sameState(t, resumed.view.State(), want)
		if cut > 1 && resumed.snapshots != 1 {
			t.Errorf("the resume after frame %d took a snapshot", cut)
		}
	}
}

func TestCursorInsideAMessage(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	r.publish("s", deltaLine(10, "ten "), deltaLine(11, "eleven "), deltaLine(12, "twelve"))
	first := r.replayOver(&g, "s", client.ReplayRequest{Limit: 1})
	if ids := eventIDs(decodeAll(t, r.replayOver(&g, "s", client.ReplayRequest{Cursor: first.Cursor}).Events)); !slices.Equal(ids, []string{"d11", "d12"}) {
		t.Errorf("the replay goes on with %v", ids)
	}
	then, err := r.client.SnapshotAt(t.Context(), "s", client.At{Cursor: first.Cursor})
	testbed.Check(t, err)
	b := &tab{session: "s", cursor: first.Cursor}
	b.join(then.State.Patch())
	b.read(g, b.connect(g), 3)
	sameState(t, b.view.State(), r.stored("s").State)
}

func TestEventBetweenSnapshotAndStreamArrivesOnce(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	r.publish("s", deltaLine(10, "ten "))
	r.stored("s")
	b := &tab{session: "s"}
	body := g.get(pathOf("s", "?view=head")).is(200).body
	b.apply(g, sseFrame{event: "snapshot", id: jsonx.Value(body).Object().Text("cursor"), data: body})
	r.publish("s", deltaLine(11, "eleven"))
	b.read(g, g.view(pathOf("s", "/stream?cursor="+url.QueryEscape(b.cursor))), 2)
	if text := b.view.State().Messages[0].Text; text != "ten eleven" || b.snapshots != 1 {
		t.Errorf("the text is %q after %d snapshots", text, b.snapshots)
	}

	// The header wins, and a cursor that means nothing gets a reset.
	if f, _ := g.with("Last-Event-ID", "nonsense").view(pathOf("s", "/stream?cursor="+url.QueryEscape(b.cursor))).next(); f.event != "snapshot" {
		t.Errorf("got %q %s", f.event, f.data)
	}
}
