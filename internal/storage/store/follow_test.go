package store_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func appendAll(t testing.TB, st *store.Store, session string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		_, err := st.Append(t.Context(), session, "", []byte(body))
		testbed.Check(t, err)
	}
}

// follow reads the log and reports what happens as text.
func follow(t *testing.T, st *store.Store, r store.Reader) <-chan string {
	seen := make(chan string, 1024)
	r.Stream = st.NS.LogStream()
	r.Handle = func(r *store.Record) error { seen <- string(r.Data); return nil }
	r.CaughtUp = func() error { seen <- "caught up"; return nil }
	r.Trimmed = func(through uint64) error { seen <- fmt.Sprint("trimmed through ", through); return nil }
	go func() {
		err := st.Follow(t.Context(), r)
		if errors.Is(err, store.ErrRewound) {
			err = errors.New("rewound")
		}
		seen <- err.Error()
	}()
	return seen
}

func consumers(t *testing.T, st *store.Store) (infos []*jetstream.ConsumerInfo) {
	t.Helper()
	stream, err := st.JS.Stream(t.Context(), st.NS.LogStream())
	testbed.Check(t, err)
	for info := range stream.ListConsumers(t.Context()).Info() {
		infos = append(infos, info)
	}
	return infos
}

func TestFollowGoesOnAfterARestartAndADeletedConsumer(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	st := srv.Store()
	appendAll(t, st, "s", "1", "2")
	seen := follow(t, st, store.Reader{})
	testbed.Receive(t, seen, "1", "2", "caught up")
	for _, info := range consumers(t, st) {
		testbed.Check(t, st.JS.DeleteConsumer(t.Context(), info.Stream, info.Name))
	}
	appendAll(t, st, "s", "3", "4")
	testbed.Receive(t, seen, "3", "4")
	srv.Restart()
	appendAll(t, st, "s", "5")
	testbed.Receive(t, seen, "5")
}

func TestFollowNoticesALostTailThatHasGrownBack(t *testing.T) {
	t.Parallel()
	ctx, srv := t.Context(), testbed.Server(t)
	st := srv.Store()
	appendAll(t, st, "s", "1")
	srv.Stop()
	earlier := filepath.Join(t.TempDir(), "copy")
	testbed.Check(t, os.CopyFS(earlier, os.DirFS(srv.Dir)))
	srv.Start()
	appendAll(t, st, "s", "2")
	at, _, err := st.Locate(ctx, st.NS.LogStream(), "", envelope.Position{Seq: 2})
	testbed.Check(t, err)

	srv.Stop()
	srv.Dir = earlier
	srv.Start()
	testbed.Receive(t, follow(t, st, store.Reader{After: at}), "rewound")
	appendAll(t, st, "s", "another 2", "3")
	testbed.Receive(t, follow(t, st, store.Reader{After: at}), "rewound")
}

func TestFollowReportsOnlyATrimPastItsPosition(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	appendAll(t, st, "s", "1", "2", "3", "4")
	testbed.Check(t, st.Purge(t.Context(), st.NS.LogStream(), ">", 4))
	testbed.Receive(t, follow(t, st, store.Reader{After: envelope.Position{Seq: 3}}), "4", "caught up")
	testbed.Receive(t, follow(t, st, store.Reader{After: envelope.Position{Seq: 1}}), "trimmed through 3", "4", "caught up")
}

func TestAnIdleReaderPassesWhatItsFiltersLeaveOut(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	appendAll(t, st, "mine", "1")
	done := errors.New("done")
	var at envelope.Position
	err := st.Follow(t.Context(), store.Reader{
		Stream: st.NS.LogStream(), Filters: []string{st.Log.Stored("mine"), st.Log.Stored("also mine")},
		Handle: func(*store.Record) error { appendAll(t, st, "other", "2", "3"); return nil },
		Idle: func(p envelope.Position) error {
			if at = p; p.Seq == 3 {
				return done
			}
			return nil
		},
	})
	last, _ := st.Get(t.Context(), st.NS.LogStream(), store.Query{Seq: 3})
	if !errors.Is(err, done) || !at.Time.Equal(last.Time) {
		t.Fatalf("at %+v, %v", at, err)
	}
}

func fill(t testing.TB, st *store.Store, messages, size int) {
	t.Helper()
	for i := range messages {
		_, err := st.JS.PublishAsync(st.NS.Events("s"+strconv.Itoa(i%100)), make([]byte, size), jetstream.WithStallWait(testbed.Patience))
		testbed.Check(t, err)
	}
	<-st.JS.PublishAsyncComplete()
}

func TestAHandlerThatBlocksLosesNothingAndKeepsItsConsumer(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	fill(t, st, 400, 32<<10) // several flow-control windows
	next := uint64(1)
	testbed.Check(t, st.Scan(t.Context(), store.Reader{
		Stream: st.NS.LogStream(),
		Handle: func(r *store.Record) error {
			if r.Seq != next || r.Pending != 400-next {
				return fmt.Errorf("got %d with %d pending, want %d", r.Seq, r.Pending, next)
			}
			if next++; r.Seq == 1 {
				time.Sleep(2500 * time.Millisecond) // past the silence after which a consumer is given up
				if infos := consumers(t, st); len(infos) != 1 || infos[0].NumPending == 0 {
					return fmt.Errorf("the server did not hold back: %+v", infos)
				}
			}
			return nil
		},
	}))
	if next != 401 {
		t.Fatalf("stopped before %d", next)
	}
}

func TestReadersAndWritersOutliveAServerThatStaysDead(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testbed.Cluster(t, 3)
	st := cluster.Store()
	for _, stream := range st.Streams() {
		if info, err := st.Info(ctx, stream); err != nil || info.Config.Replicas != 3 {
			t.Fatalf("%s: %+v, %v", stream, info, err)
		}
	}
	cluster.Settle(st)
	appendAll(t, st, "s", "1")
	// Consumers are placed at random, so with several, some are on the server that dies.
	var readers []<-chan string
	for range 6 {
		seen := follow(t, st, store.Reader{})
		testbed.Receive(t, seen, "1", "caught up")
		readers = append(readers, seen)
	}
	var revision uint64
	count := func() {
		for range 200 {
			var err error
			revision, err = st.Snapshots.Update(ctx, "k", fmt.Append(nil, revision), revision)
			testbed.Check(t, err)
		}
	}
	count()
	cluster.Leader(st, st.NS.LogStream()).Kill()
	appendAll(t, st, "s", "2", "3")
	count()
	for _, seen := range readers {
		testbed.Receive(t, seen, "2", "3")
	}
}
