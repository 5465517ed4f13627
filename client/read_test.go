package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// reading is one session on a real server. The test commits it, so that it decides how far the snapshot lags.
type reading struct {
	*testing.T
	*client.Client
	ctx    context.Context
	server *testbed.NATS
	st     *store.Store
	id     string
}

func newReading(t *testing.T) *reading {
	server := testbed.Server(t)
	c, err := client.New(server.Connect(), client.Config{})
	testbed.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*testbed.Patience)
	t.Cleanup(cancel)
	return &reading{t, c, ctx, server, server.Store(), "s"}
}

func (r *reading) check(err error) {
	r.Helper()
	testbed.Check(r.T, err)
}

func (r *reading) append(lines ...string) (seq uint64) {
	seq, err := r.st.Append(r.ctx, r.id, "", []byte(strings.Join(lines, "\n")))
	r.check(err)
	return seq
}

func (r *reading) commit() {
	s, err := sessions.Resume(r.ctx, r.st, r.id, sessions.Hooks{})
	r.check(err)
	r.check(s.Advance(r.ctx, nil))
	r.check(s.Commit(r.ctx))
}

// fold folds the whole log, and returns the ids of the events that applied.
func (r *reading) fold() (state projection.State, applied []string) {
	p := projection.New(projection.Options{SessionID: r.id, Observe: func(o *projection.Outcome) {
		if o.Verdict == projection.Applied && o.Event.Type != envelope.ActionRequired {
			applied = append(applied, o.EventID)
		}
	}})
	r.check(eventlog.Read(r.ctx, r.st, r.id, 0, p.ApplyMessage))
	return p.State(), applied
}

func (r *reading) replay(request client.ReplayRequest) (page *client.ReplayPage, ids []string) {
	r.Helper()
	page, err := r.Replay(r.ctx, r.id, request)
	r.check(err)
	if size := len(jsonx.Must(page)); size > 1000<<10 {
		r.Errorf("a page has %d bytes", size)
	}
	for _, data := range page.Events {
		var e envelope.Event
		if r.check(json.Unmarshal(data, &e)); e.Type != envelope.ActionRequired {
			ids = append(ids, e.EventID)
		}
	}
	return page, ids
}

// follower is a watch that the test pulls from.
type follower struct {
	r      *reading
	next   func() (*client.Update, error, bool)
	stop   func()
	view   projection.View
	cursor string
	resets int
}

func (f *follower) connect(o client.WatchOptions) {
	if f.stop != nil {
		f.stop()
	}
	o.Cursor = f.cursor
	f.next, f.stop = iter.Pull2(f.r.Watch(f.r.ctx, f.r.id, o))
	f.r.Cleanup(f.stop)
}

func (f *follower) step() *client.Update {
	f.r.Helper()
	u, err, _ := f.next()
	f.r.check(err)
	if f.cursor = u.Cursor; u.Snapshot != nil {
		f.view = projection.View{}
		f.view.Apply(u.Snapshot.State.Patch())
		f.resets++
	} else {
		f.view.Apply(u.Patch)
	}
	return u
}

// reach reads until the view has the whole state of the log.
func (f *follower) reach() {
	f.r.Helper()
	want, _ := f.r.fold()
	for f.view.State().Hydration != want.Hydration || !bytes.Equal(jsonx.Must(f.view.State()), jsonx.Must(want)) {
		f.step()
	}
}

func textDelta(sequence int, text string) string {
	return fmt.Sprintf(`{"epoch":1,"runtimeId":"a","eventId":"%d","sequence":%[1]d,"type":"model.delta","payload":{"delta":%q}}`, sequence, text)
}

func TestAWatchThatIsCutAnywhereResumesToTheSameState(t *testing.T) {
	r := newReading(t)
	for seed := range uint64(3) {
		r.id = fmt.Sprint("s", seed)
		random := rand.New(rand.NewPCG(seed, 4))
		f := &follower{r: r}
		for i, m := range eventgen.Messages(seed, eventgen.Session(seed, 400, eventgen.Options{Control: true}), true) {
			r.append(string(m.Data))
			switch n := random.IntN(20); {
			case n < 2 || i == 0:
				f.connect(client.WatchOptions{Whole: true})
				f.step()
			case n < 5:
				r.commit()
			case n < 6:
				f.reach()
			}
		}
		if f.reach(); f.resets != 1 {
			t.Errorf("seed %d: it started over %d times", seed, f.resets)
		}
	}
}

func TestALongSessionStartsWithABoundedScreen(t *testing.T) {
	r := newReading(t)
	for i := range 60 {
		r.append(textDelta(i+1, strings.Repeat("x", 20_000)))
		r.commit()
	}
	f := &follower{r: r}
	f.connect(client.WatchOptions{})
	if first := f.step(); first.Snapshot.Complete || len(first.Snapshot.Pages) == 0 || len(jsonx.Must(first.Snapshot)) > 128<<10 {
		t.Fatalf("the first screen has %d bytes", len(jsonx.Must(first.Snapshot)))
	}
}

func TestAWatcherThatFallsBehindGetsOnePatchAndOneThatWaitsSurvivesARestart(t *testing.T) {
	r := newReading(t)
	// A fold is replaced only once it has doubled, so this one lasts until the slow watcher's queue has overflowed.
	r.append(textDelta(1, strings.Repeat("a", 400<<10)))
	slow, quick := &follower{r: r}, &follower{r: r}
	for _, f := range []*follower{slow, quick} {
		f.connect(client.WatchOptions{Whole: true})
		f.step()
	}
	for i := 2; i < 2500; i++ {
		r.append(textDelta(i, "b"))
		quick.step()
	}
	if u := slow.step(); u.Patch == nil || u.Patch.Hydration.EventCount != 2499 {
		t.Errorf("the slow watcher got %.200s", jsonx.Must(u))
	}
	r.server.Restart()
	r.append(textDelta(2500, "c"))
	slow.reach()
	quick.reach()
}

func TestABackgroundWatchGetsApprovalsButNoTextAndCatchesUp(t *testing.T) {
	r := newReading(t)
	r.append(textDelta(1, "a"))
	f := &follower{r: r}
	f.connect(client.WatchOptions{Background: true})
	start := f.step().Cursor
	r.append(textDelta(2, "b"))
	r.append(`{"eventId":"q","type":"action.required","actionId":"q"}`)
	if u := f.step(); len(u.Patch.Actions) != 1 || u.Patch.Runtime.Status != projection.Waiting || len(u.Patch.Messages) != 0 || u.Cursor != start {
		t.Fatalf("%s", jsonx.Must(u))
	}
	f.connect(client.WatchOptions{})
	f.reach()
}

func TestAWatchStartsOverAfterARebuildAndADeletion(t *testing.T) {
	r := newReading(t)
	r.append(textDelta(1, "a"))
	r.commit()
	f := &follower{r: r}
	f.connect(client.WatchOptions{})
	f.step()
	s, err := sessions.Rebuild(r.ctx, r.st, r.id, sessions.Hooks{})
	r.check(err)
	r.check(s.Commit(r.ctx))
	if u := f.step(); u.Snapshot == nil || u.Snapshot.Generation != 2 {
		t.Fatalf("%s", jsonx.Must(u))
	}
	r.append(`{"eventId":"x","type":"session.deleted"}`)
	if u := f.step(); u.Snapshot == nil || !u.Snapshot.Deleted || len(u.Snapshot.State.Messages) != 0 {
		t.Fatalf("%s", jsonx.Must(u))
	}
}

func TestReplayPagesGiveEachAppliedEventOnceAndEachCursorItsPast(t *testing.T) {
	r := newReading(t)
	var pack []string
	for i, m := range eventgen.Messages(7, eventgen.Session(7, 10_000, eventgen.Options{Control: true}), true) {
		if pack = append(pack, string(m.Data)); len(pack) == 20 {
			if r.append(pack...); i%300 == 299 {
				r.commit()
			}
			pack = nil
		}
	}
	_, want := r.fold()
	var got []string
	for request, more := (client.ReplayRequest{Limit: 1900}), true; more; {
		page, ids := r.replay(request)
		got, request.Cursor, more = append(got, ids...), page.Cursor, page.More
		past, err := r.SnapshotAt(r.ctx, r.id, client.At{Cursor: page.Cursor})
		if r.check(err); past.Cursor != page.Cursor || page.Gap || page.Reset {
			t.Fatalf("at %s the state is at %s; gap %t, reset %t", page.Cursor, past.Cursor, page.Gap, page.Reset)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("%d events were replayed of %d", len(got), len(want))
	}
}

func TestReplayAfterASequence(t *testing.T) {
	r := newReading(t)
	r.append(textDelta(1, "a"), textDelta(2, "b"), textDelta(4, "d"))
	r.append(textDelta(3, "c"), textDelta(2, "b"))
	r.commit()
	r.append(`{"epoch":1,"runtimeId":"a","sequence":5,"type":"action.required","actionId":"old"}`,
		`{"epoch":1,"runtimeId":"a","sequence":6,"type":"action.resolved","actionId":"old"}`,
		`{"epoch":1,"runtimeId":"a","sequence":7,"type":"action.required","actionId":"open","payload":{"durable":true}}`)
	expect := func(request client.ReplayRequest, want string) {
		t.Helper()
		page, ids := r.replay(request)
		if got := fmt.Sprint(ids, len(page.Events), len(page.Pending), page.Epoch, page.Reset, page.Gap); got != want {
			t.Errorf("%+v: got %s, want %s", request, got, want)
		}
	}
	expect(client.ReplayRequest{LastSeq: 2}, "[3 4 1/a#6] 4 1 1 false false")
	expect(client.ReplayRequest{LastSeq: 4, InstanceID: "a", Epoch: envelope.EpochNumber(1)}, "[1/a#6] 2 1 1 false false")
	expect(client.ReplayRequest{LastSeq: 7}, "[] 0 1 1 false false")
	expect(client.ReplayRequest{LastSeq: 99}, "[] 0 1 1 false false")
	r.append(`{"epoch":2,"runtimeId":"b","sequence":1,"type":"turn.started"}`, textDelta(8, "fenced"))
	expect(client.ReplayRequest{LastSeq: 4, Epoch: envelope.EpochNumber(1)}, "[2/b#1] 1 1 2 true false")
	expect(client.ReplayRequest{LastSeq: 4, InstanceID: "a"}, "[2/b#1] 1 1 2 true false")
	expect(client.ReplayRequest{Cursor: "other.5", Limit: 1}, "[1] 1 1 2 true false")
}

func TestReplayReportsAGapOnlyIfTheLogLostWhatWasAskedFor(t *testing.T) {
	r := newReading(t)
	var cursors []string
	var seq uint64
	for i := 1; i <= 6; i++ {
		seq = r.append(textDelta(i, "a"))
		page, _ := r.replay(client.ReplayRequest{})
		cursors = append(cursors, page.Cursor)
	}
	r.commit()
	r.check(r.st.Purge(r.ctx, r.st.NS.LogStream(), r.st.Log.Stored(r.id), seq-2))
	for had, want := range map[int]string{2: "[4 5 6] true", 3: "[4 5 6] false", 5: "[6] false", 6: "[] false"} {
		for _, request := range []client.ReplayRequest{{LastSeq: int64(had)}, {Cursor: cursors[had-1]}} {
			if page, ids := r.replay(request); fmt.Sprint(ids, page.Gap) != want {
				t.Errorf("%+v: got %v %t, want %s", request, ids, page.Gap, want)
			}
		}
	}
}

func TestRefsGiveWholeValues(t *testing.T) {
	r := newReading(t)
	long := strings.Repeat("é", 450_000)
	r.append(`{"eventId":"1","type":"tool.args","toolCallId":"t","payload":{"delta":"{\"a\":\""}}`)
	for i := range 5 {
		r.append(fmt.Sprintf(`{"eventId":"a%d","type":"tool.args","toolCallId":"t","payload":{"delta":%q}}`, i%4, long[:2000]))
	}
	r.append(`{"eventId":"2","type":"tool.args","toolCallId":"t","payload":{"delta":"\"}"}}`)
	r.append(`{"eventId":"3","type":"tool.result","toolCallId":"t","payload":{"output":"` + long + `"}}`)
	r.commit()
	head, err := r.Snapshot(r.ctx, r.id)
	r.check(err)
	page, _ := r.replay(client.ReplayRequest{})
	var last envelope.Event
	r.check(json.Unmarshal(page.Events[len(page.Events)-1], &last))
	for ref, want := range map[string]string{
		head.State.Tools[0].InputRef:  `{"a":"` + long[:8000] + `"}`,
		head.State.Tools[0].OutputRef: `"` + long + `"`,
		last.PayloadRef:               `{"output":"` + long + `"}`,
	} {
		if value, err := r.Ref(r.ctx, r.id, ref); string(value) != want {
			t.Errorf("%q gives %d bytes, want %d: %v", ref, len(value), len(want), err)
		}
		if _, err := r.Ref(r.ctx, "another", ref); !errors.Is(err, client.ErrNoRef) {
			t.Errorf("%q of another session: %v", ref, err)
		}
	}
}

func TestARefHasLateArgumentsInTheirPlace(t *testing.T) {
	r, long := newReading(t), strings.Repeat("x", 3000)
	args := func(sequence int, delta string) string {
		return fmt.Sprintf(`{"sequence":%d,"type":"tool.args","toolCallId":"t","payload":{"delta":%q}}`, sequence, delta)
	}
	tick := `{"eventId":"t","type":"clock.tick","loggedAt":"2999-01-01T00:00:00Z"}`
	r.append(args(1, `{"a":"`), args(3, long), args(5, `"}`), `{"sequence":6,"type":"tool.result","toolCallId":"t"}`, tick)
	r.append(args(4, "after"))
	r.append(args(2, "before"))
	r.commit()
	head, err := r.Snapshot(r.ctx, r.id)
	r.check(err)
	if value, err := r.Ref(r.ctx, r.id, head.State.Tools[0].InputRef); string(value) != `{"a":"before`+long+`after"}` {
		t.Errorf("%s: %v", strings.ReplaceAll(string(value), "x", ""), err)
	}
}

func TestAnExportGivesTheSameViewsAndATimeItsPast(t *testing.T) {
	r := newReading(t)
	r.append(`{"eventId":"l","type":"lease.renewed","payload":{"ttlMs":1}}`, textDelta(1, "a"), "nonsense")
	last, err := eventlog.Last(r.ctx, r.st, r.id)
	r.check(err)
	testbed.Eventually(t, func() bool { return time.Since(last.Time) > time.Millisecond })
	r.append(`{"seq":0,"epoch":"server","type":"device_status","payload":{"deviceId":"secret"}}`, `{"eventId":"t","type":"clock.tick"}`)
	past, err := r.SnapshotAt(r.ctx, r.id, client.At{Time: last.Time})
	if r.check(err); past.State.Hydration.EventCount != 1 {
		t.Errorf("%+v", past.State.Hydration)
	}
	var raw bytes.Buffer
	r.check(r.Export(r.ctx, r.id, &raw))
	p := projection.New(projection.Options{SessionID: r.id})
	r.check(p.ApplyMessage(envelope.Message{Seq: 1, Time: time.Now().Add(time.Hour), Data: raw.Bytes()}))
	got := p.State()
	want, _ := r.fold()
	got.Diagnostics[0].Position = want.Diagnostics[0].Position // a place in the log is the one thing that may differ
	if !bytes.Equal(jsonx.Must(got), jsonx.Must(want)) || strings.Contains(raw.String(), "secret") {
		t.Errorf("%s\n got %s\nwant %s", &raw, jsonx.Must(got), jsonx.Must(want))
	}
}
