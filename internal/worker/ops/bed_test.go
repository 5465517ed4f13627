package ops_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// bed is a namespace on a server of its own.
type bed struct {
	t   testing.TB
	ctx context.Context
	srv *testbed.NATS
	st  *store.Store
	c   *client.Client
}

func newBed(t testing.TB) *bed {
	srv := testbed.Server(t)
	b := &bed{t: t, ctx: t.Context(), srv: srv, st: srv.Store()}
	b.c = must(client.New(srv.Connect(), client.Config{}))(t)
	t.Cleanup(func() { _ = b.c.Close() })
	return b
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		testbed.Check(t, err)
		return v
	}
}

func isNoSession(err error, session string) bool {
	return err != nil && strings.HasPrefix(err.Error(), fmt.Sprintf("there is no session %q;", session))
}

// worker starts one, and returns what stops it in order.
func (b *bed) worker() (stop func()) {
	w := must(consumer.New(b.ctx, b.srv.Connect(), consumer.Config{Logger: slog.New(slog.DiscardHandler)}))(b.t)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testbed.Check(b.t, <-done)
	})
	b.t.Cleanup(stop)
	return stop
}

// publish stores some events as one message.
func (b *bed) publish(session string, events ...string) {
	b.t.Helper()
	must(b.st.Append(b.ctx, session, "", []byte(strings.Join(events, "\n"))))(b.t)
}

// say is an event that is a whole message.
func say(id any, text string) string {
	return fmt.Sprintf(`{"eventId":"e%v","type":"model.completed","messageId":"m%[1]v","payload":{"text":%q}}`, id, text)
}

// long publishes enough to a session for it to have pages.
func (b *bed) long(session string) {
	for i := range 40 {
		b.publish(session, say(fmt.Sprint("long", i), "secret "+strings.Repeat("x", 2000)))
	}
}

// fold has a worker take in all that some sessions have, and stop.
func (b *bed) fold(sessions ...string) {
	b.t.Helper()
	defer b.worker()()
	for _, session := range sessions {
		testbed.Check(b.t, b.c.Await(b.ctx, session))
	}
}

func (b *bed) read(session string) *snapshot.Head {
	b.t.Helper()
	return must(sessions.Read(b.ctx, b.st, session))(b.t)
}

// tamper replaces text in a stored value.
func (b *bed) tamper(bucket *store.Bucket, key, old, with string) {
	b.t.Helper()
	value, _, err := bucket.Get(b.ctx, key)
	if err != nil || !strings.Contains(string(value), old) {
		b.t.Fatalf("%s lacks %s: %v", key, old, err)
	}
	testbed.Check(b.t, bucket.Put(b.ctx, key, []byte(strings.ReplaceAll(string(value), old, with))))
}

func (b *bed) pages(session string) []string {
	b.t.Helper()
	return must(b.st.Snapshots.Keys(b.ctx, subjects.PageKey(session, "*")))(b.t)
}

// clean runs Rebuild or Verify, and wants no problem.
func (b *bed) clean(sweep func(context.Context, *store.Store, ops.Options) (*ops.Report, error), o ops.Options, sessions int) *ops.Report {
	b.t.Helper()
	report := must(sweep(b.ctx, b.st, o))(b.t)
	if len(report.Problems) > 0 || report.Sessions != sessions {
		b.t.Fatalf("want %d sessions and no problem, got %+v", sessions, report)
	}
	return report
}
