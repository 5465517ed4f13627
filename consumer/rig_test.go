package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// rig is a server, and a test's view of it.
type rig struct {
	*testing.T
	server *testbed.NATS
	st     *store.Store
	ctx    context.Context
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	server := testbed.Server(t)
	return &rig{T: t, server: server, st: server.Store(), ctx: t.Context()}
}

// running is a worker in the test's process.
type running struct {
	*Worker
	rig      *rig
	link     *testbed.Proxy
	registry *prometheus.Registry
	stop     func() // in order, and waits
	logs     testbed.Buffer
}

// start runs a worker, whose connection goes through a proxy of its own.
func (r *rig) start(change ...func(*Config)) *running {
	r.Helper()
	return r.startWith(New, change...)
}

func (r *rig) startWith(create func(context.Context, *nats.Conn, Config) (*Worker, error), change ...func(*Config)) *running {
	r.Helper()
	w := &running{rig: r, registry: prometheus.NewRegistry(), link: testbed.NewProxy(r, r.server.URL)}
	config := Config{Metrics: w.registry, Logger: slog.New(slog.NewTextHandler(&w.logs, nil))}
	for _, change := range change {
		change(&config)
	}
	var err error
	w.Worker, err = create(r.ctx, testbed.Connect(r, w.link.URL, nats.PingInterval(nats.DefaultPingInterval)), config)
	r.check(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- w.Run(ctx) }()
	w.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil && !w.conn.IsClosed() {
			r.Errorf("the worker failed: %v", err)
		}
		w.conn.Close()
	})
	r.Cleanup(func() {
		w.crash()
		if r.Failed() {
			r.Logf("the worker said:\n%s", w.logs.String())
		}
	})
	r.eventually("the worker to be ready", func() bool { return w.Ready() == nil })
	return w
}

// crash stops a worker with no last commit, checkpoint or goodbye.
func (w *running) crash() {
	w.link.Close()
	w.conn.Close()
	w.stop()
}

// metric returns the value of the worker's series with a name, and a label's value if it has labels.
func (w *running) metric(name string, label ...string) float64 {
	families, err := w.registry.Gather()
	w.rig.check(err)
	for _, family := range families {
		for _, m := range family.Metric {
			if (family.GetName() == "agentfold_worker_"+name || family.GetName() == "agentfold_projection_"+name) && (len(label) == 0 || m.Label[0].GetValue() == label[0]) {
				return m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	w.rig.Fatalf("no metric %s", name)
	return 0
}

func (r *rig) check(err error) {
	r.Helper()
	testbed.Check(r, err)
}

func (r *rig) eventually(what string, cond func() bool) {
	r.Helper()
	testbed.Eventually(r, cond, what)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// publish stores each text as one message, and returns the last one's sequence.
func (r *rig) publish(session string, messages ...string) (seq uint64) {
	r.Helper()
	for _, message := range messages {
		var err error
		seq, err = r.st.Append(r.ctx, session, "", []byte(message))
		r.check(err)
	}
	return seq
}

// event is an event with an id, and further members as JSON.
func event(id, eventType string, members ...string) string {
	return "{" + strings.Join(append([]string{fmt.Sprintf(`"eventId":%q,"type":%q`, id, eventType)}, members...), ",") + "}"
}

func delta(id, text string, members ...string) string {
	return event(id, envelope.ModelDelta, append(members, `"payload":{"messageId":"m","delta":`+string(jsonx.String(text))+`}`)...)
}

// count publishes the deltas "from,", … "through,", one a message and with no sequence, so that only the text shows a loss.
func (r *rig) count(session string, from, through int) (seq uint64) {
	r.Helper()
	for n := from; n <= through; n++ {
		seq = r.publish(session, delta(fmt.Sprint("n", n), fmt.Sprint(n, ",")))
	}
	return seq
}

// counting is the text that count publishes.
func counting(from, through int) string {
	var text []byte
	for n := from; n <= through; n++ {
		text = append(strconv.AppendInt(text, int64(n), 10), ',')
	}
	return string(text)
}

// await returns a session's whole snapshot, once that holds all of its log.
func (r *rig) await(session string) (head *snapshot.Head) {
	r.Helper()
	last, err := eventlog.Last(r.ctx, r.st, session)
	r.check(err)
	r.eventually("the snapshot of "+session+" to hold its log", func() bool {
		if head, err = sessions.ReadHead(r.ctx, r.st, session); err != nil || !head.Log.Covers(last) {
			return false
		}
		head, err = sessions.Read(r.ctx, r.st, session)
		return err == nil
	})
	return head
}

// until returns a session's head, once that satisfies cond.
func (r *rig) until(session, what string, cond func(*snapshot.Head) bool) (head *snapshot.Head) {
	r.Helper()
	r.eventually(session+" "+what, func() bool {
		var err error
		head, err = sessions.ReadHead(r.ctx, r.st, session)
		return err == nil && cond(head)
	})
	return head
}

// expect waits for a session, and checks its text, and that a clean fold of its log gives the same snapshot.
func (r *rig) expect(session, text string) *snapshot.Head {
	r.Helper()
	head := r.await(session)
	equal(r, "the text of "+session, textOf(head), text)
	differences, err := sessions.Blank(r.st, session, nil).Verify(r.ctx)
	r.check(err)
	equal(r, "the difference from a clean fold", strings.Join(differences, "; "), "")
	return head
}

func textOf(head *snapshot.Head) string {
	var parts []string
	for _, part := range head.State.Messages {
		if part.Type == projection.PartText {
			parts = append(parts, part.Text)
		}
	}
	return strings.Join(parts, "|")
}

func codesOf(head *snapshot.Head) string {
	var codes []string
	for _, d := range head.State.Diagnostics {
		codes = append(codes, d.Code)
	}
	return strings.Join(codes, " ")
}

func (r *rig) checkpoint(session string) fleet.Checkpoint {
	r.Helper()
	c, _, err := fleet.ReadCheckpoint(r.ctx, r.st.Snapshots, r.st.Log.Partition(session))
	r.check(err)
	return c
}

// checkpointed waits until a session's partition has a checkpoint at seq or later.
func (r *rig) checkpointed(session string, seq uint64) {
	r.Helper()
	r.eventually("the checkpoint to pass "+session, func() bool { return r.checkpoint(session).Seq >= seq })
}

func (r *rig) keys(filter string) []string {
	r.Helper()
	keys, err := r.st.Snapshots.Keys(r.ctx, filter)
	r.check(err)
	return keys
}

func (r *rig) deleteStream(name string) {
	r.Helper()
	r.check(r.st.JS.DeleteStream(r.ctx, name))
}

// rebind takes up streams that were recreated.
func (r *rig) rebind() { r.st = r.server.Store() }

// neighbour returns another session of the same partition.
func (r *rig) neighbour(session string) string {
	for i := 0; ; i++ {
		if other := fmt.Sprint("neighbour", i); r.st.Log.Partition(other) == r.st.Log.Partition(session) {
			return other
		}
	}
}

func (r *rig) client() *client.Client {
	c, err := client.New(r.server.Connect(), client.Config{})
	r.check(err)
	return c
}

// inbox returns the ids of the items in a session's inbox.
func (r *rig) inbox(session string) string {
	var ids []string
	r.check(r.st.Scan(r.ctx, store.Reader{Stream: r.st.NS.InboxStream(), Filters: []string{r.st.NS.Inbox(session)}, Handle: func(record *store.Record) error {
		var item envelope.InboxItem
		err := jsonx.Unmarshal(record.Data, &item)
		ids = append(ids, item.ID)
		return err
	}}))
	return strings.Join(ids, " ")
}
