package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// drain reads a turn to its end, and checks that the iterator and the result agree.
func (d *deployment) drain(stream *client.TurnStream) (text string, result client.TurnResult) {
	d.Helper()
	var last client.TurnEvent
	for e, err := range stream.Events(d.ctx) {
		d.ok(err)
		text, last = text+e.Delta(), e
	}
	if result = must(stream.Result(d.ctx))(d); last.Result == nil || *last.Result != result {
		d.Fatalf("the last event has %+v, and the result is %+v", last.Result, result)
	}
	return text, result
}

func TestATurnStreamIsTheSameWheneverItStarts(t *testing.T) {
	d := deploy(t)
	s := must(d.client.Open(d.ctx, "s"))(t)
	proceed := make(chan struct{})
	usage := projection.Usage{InputTokens: 3, OutputTokens: 5}
	inBackground(func() error {
		return s.Serve(d.ctx, func(ctx context.Context, turn *client.Turn) error {
			if turn.Prompt != "long" {
				return echo(ctx, turn)
			}
			var err error
			for i := 0; i < 3000 && err == nil; i++ {
				err = turn.Text(ctx, "a")
			}
			<-proceed
			sub, started := turn.StartSubagent(ctx, client.SubagentOptions{})
			return errors.Join(err, started, turn.Text(ctx, "The end."), sub.Text(ctx, "Inner."), sub.Complete(ctx, ""),
				turn.Complete(ctx, client.Ending{StopReason: "end_turn", Usage: usage}))
		})
	})
	d.drain(must(d.client.Run(d.ctx, "s", client.Prompt{Text: "earlier"}))(t))

	prompt := client.Prompt{Text: "long", MessageID: "m"}
	streams := map[string]*client.TurnStream{"the next turn": must(d.client.FollowTurn(d.ctx, "s", ""))(t)}
	streams["with its prompt"] = must(d.client.Run(d.ctx, "s", prompt))(t)
	id := d.until("s", func(s projection.State) bool { return len(said(s)) == 2 }).Runtime.ActiveTurnID
	streams["in its middle"] = must(d.client.FollowTurn(d.ctx, "s", ""))(t)
	close(proceed)
	d.drain(must(d.client.Run(d.ctx, "s", client.Prompt{Text: "later"}))(t))
	streams["after its end"] = must(d.client.FollowTurn(d.ctx, "s", id))(t)
	streams["with its prompt again"] = must(d.client.Run(d.ctx, "s", prompt))(t)

	want := client.TurnResult{TurnID: id, Status: projection.Completed, Text: "The end.", StopReason: "end_turn", Usage: usage}
	for when, stream := range streams {
		if text, result := d.drain(stream); text != strings.Repeat("a", 3000)+"The end." || result != want {
			t.Errorf("%s: %d bytes and %+v", when, len(text), result)
		}
	}
}

func TestATurnStreamEndsHoweverTheTurnDoes(t *testing.T) {
	d := deploy(t)
	for session, c := range map[string]struct {
		end     func(*client.Client, *client.Turn) error
		status  projection.Status
		message string
	}{
		"failed":   {func(_ *client.Client, turn *client.Turn) error { return turn.Fail(d.ctx, errors.New("broken")) }, projection.Failed, "broken"},
		"canceled": {func(_ *client.Client, turn *client.Turn) error { return turn.Cancel(d.ctx) }, projection.Canceled, ""},
		"replaced": {func(c *client.Client, _ *client.Turn) error { _, err := c.Open(d.ctx, "replaced"); return err }, projection.Interrupted, "epoch"},
		"killed":   {func(c *client.Client, _ *client.Turn) error { c.Conn().Close(); return nil }, projection.Interrupted, "lease"},
	} {
		var options client.SessionOptions
		if session == "killed" {
			options = shortLease
		}
		runtime := d.connect(client.Config{})
		s, turn := d.startTurn(runtime, session, options)
		d.ok(errors.Join(turn.Text(d.ctx, "half"), s.Flush(d.ctx)))
		stream := must(d.client.FollowTurn(d.ctx, session, turn.ID))(t)
		d.ok(c.end(runtime, turn))
		if text, result := d.drain(stream); text != "half" || result.Text != "half" || result.Status != c.status || result.Message != c.message {
			t.Errorf("%s: %q and %+v", session, text, result)
		}
	}

	ctx, cancel := context.WithCancel(d.ctx)
	stream := must(d.client.FollowTurn(ctx, "never", ""))(t)
	cancel()
	if _, err := stream.Result(d.ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestAnInterruptionThatWasUndoneEndsNoTurnStream(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	d.ok(errors.Join(turn.Text(d.ctx, "a"), s.Emit(d.ctx, envelope.LeaseRenewed, map[string]int{"ttlMs": 0})))
	d.untilStatus("s", projection.Stale)
	d.ok(errors.Join(turn.Text(d.ctx, "b"), turn.Complete(d.ctx), s.Flush(d.ctx)))
	if text, result := d.drain(must(d.client.FollowTurn(d.ctx, "s", turn.ID))(t)); text != "ab" || result.Status != projection.Completed {
		t.Errorf("%q and %+v", text, result)
	}
}

func TestATurnStreamFollowsItsTurnIntoAnotherAttempt(t *testing.T) {
	d := deploy(t)
	p := client.Pool{Lease: 500 * time.Millisecond, MaxAttempts: 2}
	release := make(chan struct{})
	handle := func(ctx context.Context, turn *client.Turn) error {
		_ = turn.Text(ctx, fmt.Sprint(turn.Attempt))
		if turn.Attempt == 2 {
			return errors.New("broken")
		}
		<-release
		return nil
	}
	dying, _ := d.replica(p, handle)
	t.Cleanup(func() { close(release) })
	id := must(d.client.Prompt(d.ctx, "s", client.Prompt{Text: "go"}))(t)
	follow := func() *client.TurnStream { return must(d.client.FollowTurn(d.ctx, "s", id))(t) }
	expect := func(when string, stream *client.TurnStream, deltas, text string, status projection.Status) {
		t.Helper()
		if got, result := d.drain(stream); got != deltas || result.Text != text || result.Status != status {
			t.Errorf("%s: %q and %+v", when, got, result)
		}
	}
	d.until("s", func(s projection.State) bool { return slices.Contains(said(s), "1") })
	during, attempts := follow(), follow()
	dying.Conn().Close()
	d.untilTurns("s", projection.Interrupted)
	between := follow()
	_, stop := d.replica(p, handle)
	expect("from the first attempt", during, "12", "2", projection.Failed)
	expect("from between the two", between, "12", "2", projection.Failed)
	expect("after the second", follow(), "2", "2", projection.Failed)
	for e, err := range attempts.Events(d.ctx) {
		if d.ok(err); e.Delta() != "" && e.Delta() != fmt.Sprint(e.Attempt) {
			t.Errorf("%q is said to be of attempt %d", e.Delta(), e.Attempt)
		}
	}

	stop()
	d.ok(errors.Join(d.client.Retry(d.ctx, "s", client.Retry{}), d.client.Cancel(d.ctx, "s", client.Cancel{})))
	expect("after a retry that was cancelled", follow(), "", "2", projection.Canceled)
	d.ok(d.client.Retry(d.ctx, "s", client.Retry{}))
	queued := follow()
	d.replica(p, func(ctx context.Context, turn *client.Turn) error { return turn.Text(ctx, fmt.Sprint(turn.Attempt)) })
	expect("from a person's retry", queued, "3", "3", projection.Completed)
	expect("after that", follow(), "3", "3", projection.Completed)
}

func TestFollowingAStartedTurnSkipsTheSessionsPast(t *testing.T) {
	const deltas = 20000
	d := deploy(t)
	s, earlier := d.startTurn(d.client, "s")
	for range deltas { // Text would join them
		d.ok(earlier.Emit(d.ctx, envelope.ModelDelta, map[string]string{"delta": "a"}))
	}
	d.ok(earlier.Complete(d.ctx))
	d.flushed(s)
	turn := must(s.StartTurn(d.ctx, "next"))(t)
	d.ok(errors.Join(turn.Text(d.ctx, "b"), turn.Complete(d.ctx)))
	d.flushed(s)

	follow := func(id, want string) (received uint64) {
		reader := d.connect(client.Config{})
		if text, result := d.drain(must(reader.FollowTurn(d.ctx, "s", id))(t)); text != want || result.Text != want {
			t.Errorf("%.20q and %.20q", text, result.Text)
		}
		return reader.Conn().Stats().InBytes
	}
	if last, all := follow(turn.ID, "b"), follow(earlier.ID, strings.Repeat("a", deltas)); last > all/2 {
		t.Errorf("the last turn took %d bytes, and the long one before it %d", last, all)
	}
}
