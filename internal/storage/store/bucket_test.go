package store_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestCompareAndSet(t *testing.T) {
	t.Parallel()
	ctx, st := t.Context(), testbed.Store(t)
	b := st.Snapshots
	first, err := b.Update(ctx, "k", []byte("1"), 0)
	testbed.Check(t, err)
	if _, err := b.Update(ctx, "k", []byte("1"), 0); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("a second creation: %v", err)
	}
	_, err = b.Update(ctx, "k", []byte("2"), first)
	testbed.Check(t, err)

	stock, err := st.JS.KeyValue(ctx, b.Name)
	testbed.Check(t, err)
	if entry, err := stock.Get(ctx, "k"); err != nil || string(entry.Value()) != "2" {
		t.Fatalf("a stock client reads %v, %v", entry, err)
	}

	testbed.Check(t, b.Remove(ctx, "k"))
	if _, _, err := b.GetAny(ctx, "k"); !errors.Is(err, store.ErrNotFound) {
		t.Fatalf("GetAny of a removed key: %v", err)
	}
	_, marker, err := b.Get(ctx, "k")
	if !errors.Is(err, store.ErrNotFound) {
		t.Fatalf("Get of a removed key: %v", err)
	}
	_, err = b.Update(ctx, "k", []byte("3"), marker)
	testbed.Check(t, err)
	if value, _, err := b.GetAny(ctx, "k"); string(value) != "3" {
		t.Fatalf("got %q, %v", value, err)
	}
}

// deafDialer makes connections that can lose the next acknowledgement.
type deafDialer struct{ armed atomic.Bool }

type deafConn struct {
	net.Conn
	armed *atomic.Bool
}

func (d *deafDialer) Dial(network, addr string) (net.Conn, error) {
	conn, err := net.Dial(network, addr)
	return deafConn{conn, &d.armed}, err
}

func (c deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(`"seq"`)) && c.armed.Swap(false) {
		return c.Read(p)
	}
	return n, err
}

func TestUpdateWhoseAcknowledgementIsLostSucceedsOnce(t *testing.T) {
	t.Parallel()
	var dialer deafDialer
	st, err := store.Ensure(t.Context(), testbed.Server(t).Connect(nats.SetCustomDialer(&dialer)), store.Config{})
	testbed.Check(t, err)
	dialer.armed.Store(true)
	if revision, err := st.Snapshots.Update(t.Context(), "k", []byte("v"), 0); err != nil || revision != 1 || dialer.armed.Load() {
		t.Fatalf("revision %d, %v", revision, err)
	}
}

func TestRemovalLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	ctx, st := t.Context(), testbed.Store(t)
	for _, key := range []string{"a.2", "a.1", "a.gone", "b.1"} {
		testbed.Check(t, st.Marks.Put(ctx, key, []byte("v")))
	}
	testbed.Check(t, st.Marks.Remove(ctx, "a.gone"))
	for filter, want := range map[string][]string{"a.*": {"a.1", "a.2"}, "c.>": nil} {
		if keys, err := st.Marks.Keys(ctx, filter); err != nil || !slices.Equal(keys, want) {
			t.Errorf("%s: %v, %v", filter, keys, err)
		}
	}
	testbed.Eventually(t, func() bool {
		info, err := st.Info(ctx, st.Marks.Stream)
		return err == nil && info.State.Msgs == 3 && info.State.Consumers == 0
	}, "the marker and the consumers to go")
}

func TestWatchSurvivesARestartAndARecreatedBucket(t *testing.T) {
	t.Parallel()
	ctx, srv := t.Context(), testbed.Server(t)
	st := srv.Store()
	testbed.Check(t, st.Sessions.Put(ctx, "k", []byte("1")))
	seen := make(chan string, 16)
	go func() {
		_ = st.Sessions.Watch(ctx, ">", func(key string, value []byte, _ uint64) error {
			seen <- fmt.Sprintf("%s=%s %t", key, value, value != nil)
			return nil
		}, func() { seen <- "caught up" })
	}()
	testbed.Receive(t, seen, "k=1 true", "caught up")
	srv.Restart()
	testbed.Check(t, st.Sessions.Put(ctx, "k", []byte("2")))
	testbed.Receive(t, seen, "k=2 true")
	testbed.Check(t, st.Sessions.Remove(ctx, "k"))
	testbed.Receive(t, seen, "k= false")

	testbed.Check(t, st.JS.DeleteKeyValue(ctx, st.Sessions.Name))
	srv.Store()
	testbed.Receive(t, seen, "caught up")
	testbed.Check(t, st.Sessions.Put(ctx, "k", []byte("3")))
	testbed.Receive(t, seen, "k=3 true")
}

func TestObjectsAreKeptAndRemovedBySession(t *testing.T) {
	t.Parallel()
	ctx, st := t.Context(), testbed.Store(t)
	data := make([]byte, 3<<20)
	_, _ = rand.Read(data)
	for _, session := range []string{"a", "a", "a.b"} {
		testbed.Check(t, st.PutObject(ctx, session, "id", data))
	}
	last, err := st.Get(ctx, "OBJ_"+st.NS.ObjectsBucket(), store.Query{Last: ">"})
	testbed.Check(t, err)
	stored := last.Time
	testbed.Check(t, st.RemoveObjects(ctx, "a", stored, unneeded))
	if _, err := st.Object(ctx, "a", "id"); !errors.Is(err, store.ErrNotFound) {
		t.Fatalf("a removed object: %v", err)
	}
	if got, err := st.Object(ctx, "a.b", "id"); !bytes.Equal(got, data) {
		t.Fatalf("the other session's object: %d bytes, %v", len(got), err)
	}
	testbed.Check(t, st.RemoveObjects(ctx, "a.b", stored, unneeded))
	if info, err := st.Info(ctx, "OBJ_"+st.NS.ObjectsBucket()); err != nil || info.State.Msgs != 0 {
		t.Fatalf("left behind: %+v, %v", info, err)
	}
}

func unneeded(string) (bool, error) { return false, nil }
