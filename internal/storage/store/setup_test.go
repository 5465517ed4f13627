package store_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v; want %q and %q", err, kind, words)
	}
}

func TestProcessesThatStartTogetherAgreeOnOneLog(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	var g errgroup.Group
	stores := make([]*store.Store, 4)
	for i := range stores {
		nc := srv.Connect()
		g.Go(func() (err error) {
			stores[i], err = store.Ensure(t.Context(), nc, store.Config{Partitions: 8})
			return err
		})
	}
	testbed.Check(t, g.Wait())
	opened, err := store.Open(t.Context(), srv.Connect(), "", "")
	testbed.Check(t, err)
	for _, st := range stores {
		if st.LogID == "" || st.LogID != opened.LogID || st.Snapshots.ID != opened.Snapshots.ID || opened.Log.Partitions != 8 {
			t.Fatalf("%+v and %+v differ", st, opened)
		}
	}
}

func TestOpenCreatesNothing(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	_, err := store.Open(t.Context(), srv.Connect(), "", "")
	wantError(t, err, store.ErrNotSetUp, "agentfold serve")
}

func TestForeignStreamsAreRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for name, foreign := range map[string]jetstream.StreamConfig{
		"the log's name":     {Name: "agent_events", Subjects: []string{"orders.>"}},
		"a bucket's name":    {Name: "KV_agent_sessions", Subjects: []string{"$KV.agent_sessions.>"}},
		"the log's subjects": {Name: "theirs", Subjects: []string{"agent.>"}},
	} {
		t.Run(name, func(t *testing.T) {
			nc := testbed.Server(t).Connect()
			js, _ := jetstream.New(nc)
			before, err := js.CreateStream(t.Context(), foreign)
			testbed.Check(t, err)
			_, err = store.Ensure(t.Context(), nc, store.Config{})
			wantError(t, err, store.ErrUnfit, "AGENTFOLD_NAMESPACE")
			for info := range js.ListStreams(t.Context()).Info() {
				if was := before.CachedInfo(); !info.Created.Equal(was.Created) || !slices.Equal(info.Config.Subjects, foreign.Subjects) || store.ID(info) != "" {
					t.Errorf("the refusal left %+v", info.Config)
				}
			}
		})
	}
}

func TestWhatDoesNotFitIsRefused(t *testing.T) {
	t.Parallel()
	for words, c := range map[string]struct {
		config store.Config
		edit   func(*jetstream.StreamConfig)
	}{
		"has 32 partitions":     {config: store.Config{Partitions: 16}},
		"has 1 replicas, not 3": {config: store.Config{Replicas: 3}},
		"it is no cluster":      {config: store.Config{Namespace: "other", Replicas: 3}},
		"upgrade agentfold":     {edit: func(c *jetstream.StreamConfig) { c.Metadata["agentfold.format"] = "2" }},
		"rollups off":           {edit: func(c *jetstream.StreamConfig) { c.AllowRollup = true }},
		"subject transform":     {edit: func(c *jetstream.StreamConfig) { c.SubjectTransform = nil }},
	} {
		t.Run(words, func(t *testing.T) {
			st := testbed.Store(t)
			if c.edit != nil {
				editStream(t, st, st.NS.LogStream(), c.edit)
			}
			_, err := store.Ensure(t.Context(), st.Conn, c.config)
			wantError(t, err, store.ErrUnfit, words)
		})
	}
}

func editStream(t *testing.T, st *store.Store, stream string, edit func(*jetstream.StreamConfig)) {
	t.Helper()
	info, err := st.Info(t.Context(), stream)
	testbed.Check(t, err)
	edit(&info.Config)
	_, err = st.JS.UpdateStream(t.Context(), info.Config)
	testbed.Check(t, err)
}

func TestServerWithoutJetStreamIsRefused(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t, func(o *server.Options) { o.JetStream = false })
	_, err := store.Ensure(t.Context(), srv.Connect(), store.Config{})
	wantError(t, err, store.ErrUnfit, "JetStream is not enabled")
}

func TestMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: []string{"agent.events.>"}},
		}}}
	})
	_, err := store.Open(t.Context(), srv.Connect(nats.UserInfo("u", "p")), "", "")
	wantError(t, err, nats.ErrPermissionViolation, "$JS.API.STREAM.INFO.agent_events")
}

func TestCheckNoticesDeletedAndRecreatedStreams(t *testing.T) {
	t.Parallel()
	ctx, st := t.Context(), testbed.Store(t)
	testbed.Check(t, st.Check(ctx))
	testbed.Check(t, st.JS.DeleteKeyValue(ctx, st.Snapshots.Name))
	wantError(t, st.Check(ctx), store.ErrNotSetUp, st.Snapshots.Name+" was deleted")
	wantError(t, st.Snapshots.Put(ctx, "k", nil), store.ErrNotSetUp, st.Snapshots.Name+" was deleted")
	again, err := store.Ensure(ctx, st.Conn, store.Config{})
	testbed.Check(t, err)
	wantError(t, st.Check(ctx), store.ErrRewound, st.Snapshots.Name)
	testbed.Check(t, again.Check(ctx))
}

func TestAppendIsIdempotentWithinASession(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	for i, c := range []struct {
		session, id string
		want        uint64
	}{{"a", "x\r\ny", 1}, {"a", "x\r\ny", 1}, {"b", "x\r\ny", 2}, {"a", "", 3}, {"a", "", 4}} {
		if seq, err := st.Append(t.Context(), c.session, c.id, []byte("{}")); err != nil || seq != c.want {
			t.Errorf("append %d: sequence %d, %v; want %d", i, seq, err, c.want)
		}
	}
}

func TestFullLogRefusesWritesAndKeepsWhatItAcknowledged(t *testing.T) {
	t.Parallel()
	ctx, st := t.Context(), testbed.Store(t)
	editStream(t, st, st.NS.LogStream(), func(c *jetstream.StreamConfig) { c.MaxBytes = 10_000 })
	var acked uint64
	var err error
	for ; err == nil && acked < 100; acked++ {
		_, err = st.Append(ctx, "s", "", make([]byte, 1000))
	}
	wantError(t, err, store.ErrFull, "maximum bytes")
	if info, err := st.Info(ctx, st.NS.LogStream()); err != nil || info.State.Msgs != acked-1 {
		t.Fatalf("%d were acknowledged; the log has %+v, %v", acked-1, info, err)
	}
}
