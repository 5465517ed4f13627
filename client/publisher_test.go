package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

func deltaEvent(id, text string) *envelope.Event {
	return &envelope.Event{Type: envelope.ModelDelta, EventID: id, Payload: fmt.Appendf(nil, `{"delta":%q}`, text)}
}

func expired(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

// streamThrough has many sessions count aloud before, during and after a fault, and checks every word.
func streamThrough(d *deployment, sessions int, fault func()) {
	c := d.connect(client.Config{BufferBytes: 8 << 10})
	var started sync.WaitGroup
	started.Add(sessions)
	healed := make(chan struct{})
	var g errgroup.Group
	want := make([]strings.Builder, sessions)
	for i := range sessions {
		s, turn := d.startTurn(c, fmt.Sprint("s", i))
		g.Go(func() error {
			for n := range 400 {
				word := fmt.Sprint(n, " ")
				want[i].WriteString(word)
				if err := turn.Text(d.ctx, word); err != nil {
					return err
				}
				switch n { // the buffer is too small for what lies between, so the fault meets messages in flight
				case 50:
					started.Done()
					started.Wait()
				case 380:
					<-healed
				}
			}
			return errors.Join(turn.Complete(d.ctx), s.Close(d.ctx))
		})
	}
	started.Wait()
	fault()
	close(healed)
	d.ok(g.Wait())
	for i := range sessions {
		state := d.state(fmt.Sprint("s", i))
		if got := said(state); !slices.Equal(got, []string{want[i].String()}) || state.Runtime.Status != projection.Completed || len(state.Diagnostics) > 0 {
			d.Fatalf("session %d is %s with %+v and says %q; want %q", i, state.Runtime.Status, state.Diagnostics, got, want[i].String())
		}
	}
}

func TestAServerKilledUnder200SessionsLosesNothing(t *testing.T) {
	t.Parallel()
	node := testbed.Standalone(t, "")
	streamThrough(deployAt(t, node.URL), 200, func() {
		node.Kill()
		node.Start()
	})
}

func TestALeaderThatStaysDeadLosesNothing(t *testing.T) {
	t.Parallel()
	cluster := testbed.Cluster(t, 3)
	d := deployAt(t, cluster.URL)
	leader := cluster.Leader(cluster.Store(), d.client.Namespace().LogStream())
	streamThrough(d, 10, leader.Kill)
}

// breakingDialer makes connections of which the first to be given a large write breaks under it.
type breakingDialer struct{ broke atomic.Bool }

func (b *breakingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return breakingConn{conn, b}, err
}

type breakingConn struct {
	net.Conn
	dialer *breakingDialer
}

func (c breakingConn) Write(data []byte) (int, error) {
	if len(data) > 64<<10 && !c.dialer.broke.Swap(true) {
		_ = c.Close()
	}
	return c.Conn.Write(data)
}

func TestASocketThatBreaksUnderAMessageLosesNothing(t *testing.T) {
	d := deploy(t)
	dialer := new(breakingDialer)
	s, turn := d.startTurn(d.connect(client.Config{}, nats.SetCustomDialer(dialer)), "s")
	text := strings.Repeat("a", 100<<10)
	d.ok(turn.Text(d.ctx, text))
	if got := said(d.flushed(s)); !dialer.broke.Load() || !slices.Equal(got, []string{text}) {
		t.Errorf("the socket broke: %v; it says %.40q", dialer.broke.Load(), got)
	}
}

func TestAnOutageFillsTheBufferAndThenBlocks(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.connect(client.Config{BufferBytes: 4 << 10}), "s")
	d.ok(s.Flush(d.ctx))
	d.server.Stop()
	// A context matters only to a call that has to wait, so one that has ended finds the bound.
	accepted := 0
	var err error
	for ; err == nil && accepted < 10_000; accepted++ {
		err = turn.Text(expired(d.ctx), "a")
	}
	if accepted--; !errors.Is(err, context.Canceled) || accepted < 2<<10 || accepted > 4<<10 {
		t.Fatalf("it took %d bytes and then said %v", accepted, err)
	}
	if err := s.Flush(expired(d.ctx)); err == nil || !strings.Contains(err.Error(), " unacknowledged") {
		t.Errorf("Flush says %v", err)
	}
	blocked := inBackground(func() error { return turn.Text(d.ctx, "b") })
	d.server.Start()
	d.ok(<-blocked)
	state := d.flushed(s)
	if got := said(state); !slices.Equal(got, []string{strings.Repeat("a", accepted) + "b"}) || state.Hydration.Status != projection.Live {
		t.Errorf("it says %q and is %s", got, state.Hydration.Status)
	}
}

func TestManyGoroutinesShareASessionAndItsMessages(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	var g errgroup.Group
	var want strings.Builder
	const writers, words = 8, 500
	for n := range words {
		fmt.Fprint(&want, n, ",")
	}
	for range writers {
		g.Go(func() error {
			sub, err := turn.StartSubagent(d.ctx, client.SubagentOptions{})
			for n := 0; n < words && err == nil; n++ {
				_, err = fmt.Fprint(sub.Writer(d.ctx), n, ",")
			}
			return err
		})
	}
	d.ok(g.Wait())
	state := d.flushed(s)
	if got := said(state); !slices.Equal(got, slices.Repeat([]string{want.String()}, writers)) || len(state.Diagnostics) > 0 {
		t.Errorf("they say %q, with %+v", got, state.Diagnostics)
	}
}

func TestABatchIsPackedUnderTheServersLimit(t *testing.T) {
	d := deploy(t)
	p := must(d.client.Publisher("s"))(t)
	var batch []*envelope.Event
	var want strings.Builder
	for i, size := range slices.Concat(slices.Repeat([]int{10}, 1000), []int{1_040_000, 100_000, 1_000_000, 10}, slices.Repeat([]int{8 << 10}, 300)) {
		text := strings.Repeat(string(rune('a'+i%26)), size)
		want.WriteString(text)
		batch = append(batch, deltaEvent(fmt.Sprint("e#", i+1), text))
	}
	d.ok(p.Publish(d.ctx, batch...))
	d.ok(p.Close(d.ctx))
	if got := said(d.state("s")); len(got) != 1 || got[0] != want.String() {
		t.Error("the text differs")
	}
	if messages := must(d.client.Head(d.ctx, "s"))(t).Log.Messages; messages > 30 {
		t.Errorf("%d events took %d messages", len(batch), messages)
	}
	if err := p.Publish(d.ctx, deltaEvent("late", "x")); !errors.Is(err, client.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestAnInvalidEventIsRefusedWithItsBatch(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	deep := strings.Repeat("[", 200) + strings.Repeat("]", 200)
	for cause, e := range map[string]*envelope.Event{
		"nil":                    nil,
		`no "type"`:              {},
		"not valid JSON":         {Type: "x", Payload: json.RawMessage(`1,"type":"y"`)},
		"not valid UTF-8":        {Type: "x", Payload: json.RawMessage("\"\xff\"")},
		"control character":      {Type: "x", TurnID: "a\nb"},
		"128":                    {Type: "x", Payload: json.RawMessage(deep)},
		`names the session "s2"`: {Type: "x", SessionID: "s2"},
		"does not fit a message": {Type: "x", Detail: strings.Repeat("a", 2<<20)},
		"the limit is 64 MiB":    {Type: "x", Payload: make([]byte, 64<<20+1)},
		"payload is not valid":   {Type: "x", Payload: make([]byte, 2<<20)},
	} {
		err := turn.Publish(d.ctx, deltaEvent("", strings.Repeat("lost", 40<<10)), e)
		if !errors.Is(err, client.ErrInvalidEvent) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "2 of 2") {
			t.Errorf("%s: %v", cause, err)
		}
	}
	if err := turn.Emit(d.ctx, "x", make(chan int)); !errors.Is(err, client.ErrInvalidEvent) {
		t.Errorf("a payload that is no JSON: %v", err)
	}
	if err := must(d.client.Publisher("s"))(t).Publish(d.ctx, deltaEvent("", "x")); err == nil || !strings.Contains(err.Error(), "no identity") {
		t.Errorf("an event with no identity: %v", err)
	}
	d.ok(turn.Text(d.ctx, "kept"))
	if state := d.flushed(s); !slices.Equal(said(state), []string{"kept"}) || state.Hydration.Status != projection.Live {
		t.Errorf("it says %.40q and is %s", said(state), state.Hydration.Status)
	}
}

func TestALargeResultTravelsAsARef(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	// Around the server's limit, a payload either fits or is stored; none falls between.
	sizes := []int{5_000_000}
	for size := 1<<20 - 1000; size < 1<<20; size += 125 {
		sizes = append(sizes, size)
	}
	output := func(size int) string { return strings.Repeat("0123456789", size/10+1)[:size] }
	for _, size := range sizes {
		d.ok(must(turn.StartTool(d.ctx, "Read", nil))(t).Result(d.ctx, output(size)))
	}
	tool := must(turn.StartTool(d.ctx, "Read", nil))(t)
	named := &envelope.Event{Type: envelope.ToolResult, Payload: fmt.Appendf(nil, `{"toolCallId":%q,"output":%q}`, tool.ID, output(2<<20))}
	d.ok(turn.Publish(d.ctx, named))
	d.ok(turn.Complete(d.ctx))
	if named.PayloadRef != "" || named.EventID != "" {
		t.Error("the caller's event was changed")
	}
	state := d.flushed(s)
	for i, size := range append(sizes, 2<<20) {
		row := state.Tools[i]
		if row.Status != projection.Completed || !strings.Contains(row.OutputPreview, "0123456789") || len(row.OutputPreview) > projection.PreviewBytes {
			t.Fatalf("the call with %d bytes is %s, with a preview of %d", size, row.Status, len(row.OutputPreview))
		}
		if whole := must(d.client.Ref(d.ctx, "s", row.OutputRef))(t); string(whole) != `"`+output(size)+`"` {
			t.Errorf("%d bytes came back as %d", size, len(whole))
		}
	}
}

func TestALargeResultWaitsOutAnOutage(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	tool := must(turn.StartTool(d.ctx, "Read", nil))(t)
	d.server.Stop()
	stored := inBackground(func() error { return tool.Result(d.ctx, strings.Repeat("a", 2<<20)) })
	testbed.Eventually(t, d.client.Conn().IsReconnecting)
	d.server.Start()
	d.ok(<-stored)
	if row := d.flushed(s).Tools[0]; len(must(d.client.Ref(d.ctx, "s", row.OutputRef))(t)) != 2<<20+2 {
		t.Errorf("the call is %+v", row)
	}
}

func TestARefusalEndsTheSessionAndSaysWhy(t *testing.T) {
	d := deploy(t)
	if _, err := d.connect(client.Config{Namespace: "other"}).Open(d.ctx, "s"); !errors.Is(err, client.ErrNotSetUp) {
		t.Errorf("with no stream: %v", err)
	}

	s, turn := d.startTurn(d.client, "s")
	d.ok(errors.Join(turn.Text(d.ctx, "kept"), s.Flush(d.ctx)))
	st := d.server.Store()
	config := must(st.Info(d.ctx, st.NS.LogStream()))(t).Config
	config.MaxBytes = 10 << 10
	must(st.JS.UpdateStream(d.ctx, config))(t)
	d.ok(turn.Text(d.ctx, strings.Repeat("a", 20<<10)))
	<-s.Done()
	for call, err := range map[string]error{"Err": s.Err(), "Text": turn.Text(d.ctx, "b"), "Flush": s.Flush(d.ctx), "Close": s.Close(d.ctx)} {
		if !errors.Is(err, client.ErrFull) {
			t.Errorf("%s: %v", call, err)
		}
	}
	if got := said(d.state("s")); !slices.Equal(got, []string{"kept"}) {
		t.Errorf("it says %.40q", got)
	}
}

func TestCloseSendsWhatIsQueuedOrSaysWhatIsNot(t *testing.T) {
	d := deploy(t)
	c := d.connect(client.Config{})
	d.ok(must(c.Publisher("s"))(t).Publish(d.ctx, deltaEvent("1", "sent")))
	d.ok(c.Close())
	if got := said(d.state("s")); !slices.Equal(got, []string{"sent"}) {
		t.Errorf("it says %q", got)
	}
	if _, err := c.Open(d.ctx, "s"); err == nil {
		t.Error("a closed client opened a session")
	}

	d.server.Stop()
	p := must(d.client.Publisher("s"))(t)
	d.ok(p.Publish(d.ctx, deltaEvent("2", "a"), deltaEvent("3", "b")))
	if err := p.Close(expired(d.ctx)); err == nil || !strings.Contains(err.Error(), "2 unacknowledged") {
		t.Errorf("Close says %v", err)
	}
	d.server.Start()
}

func TestConnectSaysWhatToDoAndNoPassword(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"nats://user:hunter2@" + testbed.FreeAddr(t): "agentfold serve",
		"nats://user:hunter2@127.0.0.1:port":         "malformed",
	} {
		if _, err := client.Connect(t.Context(), client.Config{URL: url}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// BenchmarkText is 500 sessions that stream deltas to a server in the same process, with no worker.
func BenchmarkText(b *testing.B) {
	n := testbed.Server(b)
	n.Store()
	c := must(client.New(n.Connect(), client.Config{}))(b)
	var g errgroup.Group
	start := make(chan struct{})
	const sessions = 500
	for i := range sessions {
		s := must(c.Open(b.Context(), fmt.Sprint("s", i)))(b)
		turn := must(s.StartTurn(b.Context(), "go"))(b)
		g.Go(func() error {
			<-start
			for range (b.N + i) / sessions {
				if err := turn.Text(b.Context(), "a token "); err != nil {
					return err
				}
			}
			return s.Close(b.Context())
		})
	}
	b.ReportAllocs()
	b.ResetTimer()
	close(start)
	testbed.Check(b, g.Wait())
}
