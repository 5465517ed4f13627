package eventlog_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func publish(t *testing.T, st *store.Store, session string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		_, err := st.Append(t.Context(), session, "", []byte(body))
		testbed.Check(t, err)
	}
}

func read(t *testing.T, st *store.Store, session string, after uint64) (got []string) {
	t.Helper()
	testbed.Check(t, eventlog.Read(t.Context(), st, session, after, func(m envelope.Message) error {
		got = append(got, fmt.Sprint(m.Seq, ":", string(m.Data)))
		return nil
	}))
	return got
}

func tail(t *testing.T, st *store.Store, session string, after uint64) <-chan string {
	seen := make(chan string)
	send := func(text string) {
		select {
		case seen <- text:
		case <-t.Context().Done():
		}
	}
	go func() {
		err := eventlog.Tail(t.Context(), st, session, after, func(m envelope.Message) error {
			send(strings.TrimSpace(string(m.Data)))
			return nil
		}, func() error { send("caught up"); return nil })
		if errors.Is(err, store.ErrRewound) {
			err = errors.New("rewound")
		}
		send(err.Error())
	}()
	return seen
}

func TestReadGivesOneSessionAcrossBatches(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	var want []string
	for i := range 1100 {
		publish(t, st, "a b.*", strconv.Itoa(i))
		publish(t, st, "other", "x")
		want = append(want, fmt.Sprint(2*i+1, ":", i))
	}
	if got := read(t, st, "a b.*", 1); !slices.Equal(got, want[1:]) {
		t.Fatalf("got %d messages, want %d", len(got), len(want)-1)
	}
	if got := read(t, st, "nobody", 0); got != nil {
		t.Fatal(got)
	}
	if m, err := eventlog.At(t.Context(), st, 3); err != nil || m.Session != "a b.*" || string(m.Data) != "1" {
		t.Fatalf("%+v, %v", m, err)
	}
	if m, err := eventlog.Next(t.Context(), st, "other", 0); err != nil || m.Seq != 2 {
		t.Fatalf("%+v, %v", m, err)
	}
}

func TestReadIsNeverSilentlyShort(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	big := strings.Repeat("x", 600<<10)
	publish(t, st, "s", big, big)
	publish(t, st, "other", "x")
	publish(t, st, "s", big)
	err := eventlog.Read(t.Context(), st, "s", 0, func(envelope.Message) error {
		return st.Purge(t.Context(), st.NS.LogStream(), st.Log.Stored("s"), 0)
	})
	if !errors.Is(err, eventlog.ErrRemoved) {
		t.Fatal(err)
	}
}

func TestAPublishersOwnHeadersAreNotBelieved(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	live := tail(t, st, "s", 0)
	testbed.Receive(t, live, "caught up")
	for _, body := range []string{"a", "", "c"} {
		_, err := st.JS.PublishMsg(t.Context(), &nats.Msg{Subject: st.NS.Events("s"), Data: []byte(body), Header: nats.Header{
			"Nats-Sequence": {"999"}, "Nats-Last-Sequence": {"7"}, "Nats-Time-Stamp": {"soon"}, "Status": {"100"},
		}})
		testbed.Check(t, err)
	}
	testbed.Receive(t, live, "a", "", "c")
	want := []string{"1:a", "2:", "3:c"}
	if got := read(t, st, "s", 0); !slices.Equal(got, want) {
		t.Fatal(got)
	}
	var got []string
	testbed.Check(t, eventlog.Scan(t.Context(), st, []int{st.Log.Partition("s")}, store.Reader{Handle: func(r *store.Record) error {
		got = append(got, fmt.Sprint(r.Seq, ":", string(r.Data)))
		return nil
	}}))
	if !slices.Equal(got, want) {
		t.Fatal(got)
	}
}

func TestTailIsFedByTheServersRepublish(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	sub, err := st.Conn.SubscribeSync(st.NS.Tail("acme.s 1"))
	testbed.Check(t, err)
	publish(t, st, "acme.s 1", "1")
	msg, err := sub.NextMsg(testbed.Patience)
	testbed.Check(t, err)
	if r, _, ok := store.Stamped(msg); !ok || r.Seq != 1 || r.Subject != st.Log.Stored("acme.s 1") {
		t.Fatalf("%+v", r)
	}
}

func TestTailGetsALastMessageStoredWhileItWasCutOff(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	st := srv.Store()
	publish(t, st, "s", "1", "2")
	back := make(chan struct{})
	away, err := store.Open(t.Context(), srv.Connect(nats.CustomReconnectDelay(func(int) time.Duration { <-back; return 0 })), st.NS, "")
	testbed.Check(t, err)
	seen := tail(t, away, "s", 1)
	testbed.Receive(t, seen, "2", "caught up")
	srv.Restart()
	publish(t, st, "s", "3")
	close(back)
	testbed.Receive(t, seen, "3")
	publish(t, st, "s", "4")
	testbed.Receive(t, seen, "4")
}

func TestASlowTailGetsWhatItsQueueDropped(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	seen := tail(t, st, "s", 0)
	testbed.Receive(t, seen, "caught up")
	var want []string
	for i := range 100 {
		want = append(want, strconv.Itoa(i))
		publish(t, st, "s", want[i]+strings.Repeat(" ", 200<<10))
	}
	testbed.Receive(t, seen, want...)
}

func TestTailReportsARecreatedLog(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	st := srv.Store()
	publish(t, st, "s", "1")
	seen := tail(t, st, "s", 0)
	testbed.Receive(t, seen, "1", "caught up")
	testbed.Check(t, st.JS.DeleteStream(t.Context(), st.NS.LogStream()))
	publish(t, srv.Store(), "s", "another 1", "2")
	testbed.Receive(t, seen, "rewound")
	testbed.Receive(t, tail(t, st, "s", 50), "rewound")
}
