package projections_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// trace is a reducer whose state lists its events.
type trace []string

func describe(o *projection.Outcome) string {
	return fmt.Sprint(o.Number, " ", o.Epoch, " ", o.EventID)
}

func (r *trace) Load(state []byte) error { return json.Unmarshal(state, r) }
func (r *trace) Save() ([]byte, error)   { return json.Marshal(r) }

func (r *trace) Apply(_ context.Context, e projections.Accepted) error {
	*r = append(*r, describe(e.Outcome))
	return nil
}

// bed is one session, with a built-in worker and a projection that each move only when told to.
type bed struct {
	*testing.T
	st      *store.Store
	id      string
	source  *projections.Source
	session *projections.Session

	// The reference is one fold in memory, which sees every message and is never restored.
	reference *projection.Projector
	want      trace
	verdicts  map[projection.Verdict]int
}

func newBed(t *testing.T, st *store.Store, id string) *bed {
	bucket, err := projections.Ensure(t.Context(), st, subjects.Projection{Name: "trace", Version: 1})
	testbed.Check(t, err)
	b := &bed{T: t, st: st, id: id, verdicts: map[projection.Verdict]int{}, source: &projections.Source{
		Store: st, Bucket: bucket, NewReducer: func() projections.Reducer { return new(trace) }, BeforeCommit: func() error { return nil },
	}}
	b.reference = projection.New(projection.Options{SessionID: id, Observe: func(o *projection.Outcome) {
		if o.Event.Type == envelope.TurnClaimed {
			b.verdicts["claim "+o.Verdict]++
		}
		if b.verdicts[o.Verdict]++; o.Verdict == projection.Applied {
			b.want = append(b.want, describe(o))
		} else if o.Verdict == projection.Silent && o.Event.Type == envelope.SessionDeleted {
			b.want = nil
		}
	}})
	return b
}

func (b *bed) publish(data string) envelope.Message {
	seq, err := b.st.Append(b.Context(), b.id, "", []byte(data))
	testbed.Check(b, err)
	m, err := eventlog.At(b.Context(), b.st, seq)
	testbed.Check(b, errors.Join(err, b.reference.ApplyMessage(m)))
	return m
}

// runBuiltin brings the snapshot up to date, and erases what a deletion has left behind.
func (b *bed) runBuiltin() {
	w, err := sessions.Repair(b.Context(), b.st, b.id, nil, 0, sessions.Hooks{})
	testbed.Check(b, err)
	if seq := w.Projector().Overview().DeletedAt; seq != 0 {
		testbed.Check(b, erase.Session(b.Context(), b.st, b.id, seq))
	}
}

// runProjection brings the projection up to date, and compares its stored state with the reference.
func (b *bed) runProjection() {
	b.Helper()
	for {
		var err error
		if b.session == nil {
			b.session, err = b.source.Open(b.Context(), b.id, false)
		}
		if err == nil {
			err = b.session.Advance(b.Context())
		}
		if err == nil {
			err = b.session.Commit(b.Context())
		}
		if err == nil {
			break
		}
		if b.session = nil; !errors.Is(err, store.ErrConflict) && !errors.Is(err, snapshot.ErrDamaged) {
			b.Fatal(err)
		}
	}
	v := b.value()
	var got trace
	if v.State != nil {
		testbed.Check(b, got.Load(v.State))
	}
	if !slices.Equal(got, b.want) || v.Partial || v.EventCount != int64(len(b.want)) {
		b.Fatalf("%s has %d events and counts %d (partial: %v); the built-in fold accepted %d", b.id, len(got), v.EventCount, v.Partial, len(b.want))
	}
}

func (b *bed) value() projections.Value {
	v, _, err := projections.Read(b.Context(), b.source.Bucket, b.id)
	testbed.Check(b, err)
	return v
}

// contest publishes a prompt and two claims on it, of which at most one can win.
func (b *bed) contest(i int, random *rand.Rand) {
	b.publish(fmt.Sprintf(`{"eventId":"stop%d","type":"prompt.sent","turnId":"p%[1]d","payload":{"text":"Go","ifBusy":"interrupt"}}`, i))
	if random.IntN(2) == 0 {
		b.publish(fmt.Sprintf(`{"eventId":"rewind%d","type":"rewind.requested","payload":{"fromEventId":"stop%d"}}`, i, i-random.IntN(2)))
	}
	for _, runtime := range []string{"x", "y"} {
		b.publish(fmt.Sprintf(`{"eventId":"claim%d%s","type":"turn.claimed","turnId":"p%[1]d","runtimeId":%[2]q,"epoch":"%[2]s%[1]d"}`, i, runtime))
	}
	b.publish(fmt.Sprintf(`{"eventId":"after%d","type":"turn.completed","runtimeId":"x","epoch":"x%[1]d"}`, i))
}

// Whichever of the two is ahead, and wherever the projection leaves memory, it gets what the built-in fold accepts.
func TestAProjectionAgreesWithTheBuiltinFold(t *testing.T) {
	t.Parallel()
	st, verdicts := testbed.Store(t), map[projection.Verdict]int{}
	for seed := range testbed.Size[uint64](4, 12) {
		b, random := newBed(t, st, fmt.Sprint("seed", seed)), rand.New(rand.NewPCG(seed, 2))
		for i, m := range eventgen.Messages(seed, eventgen.Session(seed, 500, eventgen.Options{Control: true}), true) {
			b.publish(string(m.Data))
			switch n := random.IntN(200); {
			case n < 3:
				count := b.reference.Hydration().EventCount + int64(random.IntN(2))
				b.publish(fmt.Sprintf(`{"eventId":"delete%d","type":"session.deleted","payload":{"ifEventCount":%d}}`, i, count))
			case n < 7:
				b.contest(i, random)
			case n < 25:
				b.runBuiltin()
			case n < 40:
				b.runProjection()
			case n < 50:
				b.session = nil
			}
		}
		b.runBuiltin()
		b.runProjection()
		for verdict, n := range b.verdicts {
			verdicts[verdict] += n
		}
	}
	for _, verdict := range []projection.Verdict{projection.Duplicate, projection.Fenced, projection.Invalid, projection.Refused, "claim applied", "claim refused"} {
		if verdicts[verdict] == 0 {
			t.Errorf("the sessions have no event with the verdict %s", verdict)
		}
	}
}

func deltas(from, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, `{"eventId":"d#%d","type":"model.delta","payload":{"delta":"x"}}`+"\n", from+i)
	}
	return text.String()
}

// The projection has counted fewer events than the deletion names, because the rest were purged before it read them.
func TestADeletionWithACountHoldsAfterItsEventsWerePurged(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.Store(t), "s")
	b.publish(deltas(1, 2))
	b.runProjection()
	b.publish(deltas(3, 2))
	deletion := b.publish(`{"eventId":"gone","type":"session.deleted","payload":{"ifEventCount":4}}`)
	b.runBuiltin()
	if v := b.value(); !v.Deleted || v.State != nil {
		t.Fatalf("the state was not erased: %+v", v)
	}
	if err := b.session.Apply(t.Context(), deletion); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("the session in memory goes on after its deletion: %v", err)
	}
	b.session = nil
	b.publish(deltas(1, 1))
	b.runProjection()
}

func TestAProjectionGoesOnAfterTheLogIsRecreated(t *testing.T) {
	t.Parallel()
	server := testbed.Server(t)
	b := newBed(t, server.Store(), "s")
	b.publish(deltas(1, 2))
	b.publish(deltas(3, 2))
	b.runBuiltin()
	b.runProjection()
	testbed.Check(t, b.st.JS.DeleteStream(t.Context(), b.st.NS.LogStream()))
	b.st, b.session = server.Store(), nil
	b.source.Store = b.st
	b.publish(deltas(4, 3)) // the first of these is a duplicate, which only the snapshot can tell
	b.runBuiltin()
	b.runProjection()
}

func TestAProjectionSaysThatTheLogLostItsEvents(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.Store(t), "s")
	b.publish(deltas(1, 2))
	second := b.publish(deltas(3, 2))
	b.runBuiltin()
	testbed.Check(t, b.st.Purge(t.Context(), b.st.NS.LogStream(), ">", second.Seq))
	b.publish(deltas(4, 2))
	s, err := b.source.Open(t.Context(), b.id, false)
	testbed.Check(t, err)
	testbed.Check(t, errors.Join(s.Advance(t.Context()), s.Commit(t.Context())))
	if v := b.value(); !v.Partial || string(v.State) != `["5 0 d#5"]` {
		t.Fatalf("partial is %v, and the state is %s", v.Partial, v.State)
	}
}

func TestALongSessionTakesBoundedMemory(t *testing.T) {
	t.Parallel()
	b, most := newBed(t, testbed.Store(t), "s"), 0
	output := strings.Repeat("x", 900<<10)
	for i := range 12 {
		b.publish(fmt.Sprintf(`{"eventId":"r#%d","type":"model.completed","payload":{"messageId":"m%[1]d","text":%q}}`, i+1, output))
		b.runProjection()
		b.runBuiltin()
		most = max(most, b.session.Bytes())
	}
	if most > 2<<20 {
		t.Fatalf("the session grew to %d MiB", most>>20)
	}
}

func TestAnEventMayNeedARowThatTheFoldHasDropped(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.Store(t), "s")
	b.publish(`{"eventId":"p","type":"turn.submitted","turnId":"first","payload":{"text":"Hi"}} {"eventId":"end","type":"turn.completed"}`)
	for i := range 20 {
		var turns strings.Builder
		for n := range 50 {
			fmt.Fprintf(&turns, `{"eventId":"t%d.%d","type":"turn.completed","turnId":"t%[1]d.%[2]d"}`, i, n)
		}
		b.publish(turns.String())
	}
	if b.runProjection(); b.session.Bytes() > 1<<20 {
		t.Fatalf("the session holds %d bytes", b.session.Bytes())
	}
	b.publish(deltas(1, 2) + `{"eventId":"back","type":"rewind.requested","payload":{"fromEventId":"p"}}` + deltas(3, 1))
	// With no retry around it, so the session itself must restore its fold, and give no event twice.
	testbed.Check(t, b.session.Advance(t.Context()))
	if b.runProjection(); b.verdicts[projection.Refused] > 0 {
		t.Fatal("the rewind was refused")
	}
}

func TestARestoredFoldKeepsItsRowsUntilItHasPaidForItself(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.Store(t), "s")
	const messages = 20
	for i := range messages {
		b.publish(deltas(1+i*100, 100))
	}
	b.runProjection()
	f, err := sessions.At(t.Context(), b.st, b.id, b.session.Coverage(), sessions.AtOptions{})
	testbed.Check(t, err)
	f.PostponeShed()
	more := 0
	for ; !f.Shed(0) && more < 2*messages; more++ {
		testbed.Check(t, f.Apply(t.Context(), b.publish(deltas(1+(messages+more)*100, 100))))
	}
	if more < messages-1 || more > messages+1 {
		t.Fatalf("it took %d messages to restore, and dropped rows after %d more", messages, more)
	}
}

func TestRestoringASessionFoldsABoundedNumberOfEvents(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.Store(t), "s")
	const perMessage = 1000
	for i := range 30 {
		b.publish(deltas(1+i*perMessage, perMessage))
		b.runBuiltin()
	}
	head, err := sessions.ReadHead(t.Context(), b.st, b.id)
	testbed.Check(t, err)
	b.publish(deltas(30*perMessage+1, 1))
	b.runBuiltin() // the head is now ahead of the place to restore
	folded := 0
	f, err := sessions.At(t.Context(), b.st, b.id, head.Log, sessions.AtOptions{Observe: func(*projection.Outcome) { folded++ }})
	testbed.Check(t, err)
	if count := f.Projector().Hydration().EventCount; count != 30*perMessage || folded > 5*perMessage {
		t.Fatalf("it folded %d events to reach event %d", folded, count)
	}
}
