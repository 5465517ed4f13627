package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

type handler = func(context.Context, *client.Turn) error

// replica serves a pool on a connection of its own. stop drains it.
func (d *deployment) replica(p client.Pool, handle handler) (c *client.Client, stop func()) {
	c = d.connect(client.Config{})
	ctx, cancel := context.WithCancel(d.ctx)
	done := inBackground(func() error { return c.Serve(ctx, p, handle) })
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) && !errors.Is(err, nats.ErrConnectionClosed) {
			d.Error(err)
		}
	})
	d.Cleanup(stop)
	return c, stop
}

// untilTurns waits until a session's turns have these statuses.
func (d *deployment) untilTurns(session string, want ...projection.Status) projection.State {
	d.Helper()
	return d.until(session, func(s projection.State) bool {
		var have []projection.Status
		for _, node := range s.Graph {
			if node.NodeType == projection.NodeTurn {
				have = append(have, node.Status)
			}
		}
		return slices.Equal(have, want)
	})
}

func (d *deployment) store() *store.Store { return must(store.Open(d.ctx, d.client.Conn(), "", ""))(d) }

// ledger notes what handlers have run.
type ledger struct {
	sync.Mutex
	runs []string
}

func (l *ledger) echo(ctx context.Context, turn *client.Turn) error {
	l.Lock()
	l.runs = append(l.runs, turn.Prompt)
	l.Unlock()
	if err := turn.Text(ctx, "re: "); err != nil {
		return err
	}
	time.Sleep(10 * time.Millisecond) // a rival gets time to cut the reply off
	return turn.Text(ctx, turn.Prompt)
}

func (l *ledger) with(prefix string) []string {
	l.Lock()
	defer l.Unlock()
	return slices.DeleteFunc(slices.Clone(l.runs), func(run string) bool { return !strings.HasPrefix(run, prefix) })
}

func TestThreeDispatchersRunEachPromptOnce(t *testing.T) {
	d := deploy(t)
	var ran ledger
	for range 3 {
		c := d.connect(client.Config{})
		go func() {
			for item, err := range c.Inbox(d.ctx, "", client.InboxOptions{}) {
				if err != nil {
					return
				}
				go func() {
					if session, err := c.Open(d.ctx, item.SessionID); err == nil {
						_ = session.Serve(d.ctx, ran.echo) // all but one may be fenced
						_ = session.Close(d.ctx)
					}
				}()
			}
		}()
	}
	for i := range 60 {
		d.prompt(fmt.Sprint("s", i), fmt.Sprint(i, "!"))
	}
	for i := range 60 {
		text := fmt.Sprint(i, "!")
		if got := said(d.untilTurns(fmt.Sprint("s", i), projection.Completed)); !slices.Equal(got, []string{"re: " + text}) || len(ran.with(text)) != 1 {
			t.Errorf("the prompt %s ran %d times, and got %q", text, len(ran.with(text)), got)
		}
	}
}

func TestOpenStandsByWhileAClaimedTurnRuns(t *testing.T) {
	d := deploy(t)
	accept := func(s *client.Session) (*client.Turn, error) {
		for prompt, err := range s.Prompts(d.ctx) {
			d.ok(err)
			return s.Accept(d.ctx, prompt)
		}
		return nil, errors.New("no prompt")
	}
	first := must(d.client.Open(d.ctx, "s"))(d)
	d.prompt("s", "one")
	turn := must(accept(first))(d)
	d.ok(must(d.client.Open(d.ctx, "s"))(d).Close(d.ctx))
	second := must(d.client.Open(d.ctx, "s"))(d)
	d.prompt("s", "two")
	accepted := inBackground(func() error { _, err := accept(second); return err })

	d.ok(turn.Text(d.ctx, "whole"))
	d.ok(turn.Complete(d.ctx))
	d.ok(<-accepted)
	if got := said(d.untilTurns("s", projection.Completed, projection.Running)); !slices.Equal(got, []string{"whole"}) {
		t.Errorf("the first turn said %q", got)
	}
	if <-first.Done(); !errors.Is(first.Err(), client.ErrFenced) {
		t.Errorf("the first runtime ended with %v", first.Err())
	}
}

func TestAPoolRunsItsSessionsTurnsOnceAndInOrder(t *testing.T) {
	d := deploy(t)
	d.prompt("acme2.chat", "outside")
	var ran ledger
	for range 3 {
		var running atomic.Int32
		d.replica(client.Pool{Prefix: "acme", Concurrency: 2}, func(ctx context.Context, turn *client.Turn) error {
			if running.Add(1) > 2 {
				t.Error("a replica runs more turns than its limit")
			}
			defer running.Add(-1)
			return ran.echo(ctx, turn)
		})
	}
	sessions := []string{"acme", "acme.a", "acme/b", "acme.c d", "acme.*", "acme:é"}
	for turn := range 4 {
		for i, session := range sessions {
			d.prompt(session, fmt.Sprint(i, "-", turn))
		}
	}
	for i, session := range sessions {
		d.untilTurns(session, slices.Repeat([]projection.Status{projection.Completed}, 4)...)
		if got, want := fmt.Sprint(ran.with(fmt.Sprint(i))), fmt.Sprintf("[%d-0 %[1]d-1 %[1]d-2 %[1]d-3]", i); got != want {
			t.Errorf("%s ran %s", session, got)
		}
	}
	st := d.store()
	backlog := must(pool.Waiting(d.ctx, st, subjects.Scope{All: true}))(d)
	offers := must(st.Info(d.ctx, st.Offers.Stream))(d).State
	if backlog.Prompts != 1 || backlog.Ready != 1 || backlog.Seconds <= 0 || offers.Msgs != 1 || offers.Consumers > 2 { // one was the scan's
		t.Errorf("only the session outside the prefix should wait, with one consumer for the pool: %+v, %+v", backlog, offers)
	}
	testbed.Eventually(t, func() bool { return must(st.Info(d.ctx, st.NS.InboxStream()))(d).State.Consumers == 0 }, "the finished sessions' consumers to go")
}

func TestADeadReplicasTurnIsInterruptedAndRunsAgainOnlyIfAsked(t *testing.T) {
	for _, how := range []string{"never", "by the pool", "by a person"} {
		t.Run(how, func(t *testing.T) {
			d := deploy(t)
			p := client.Pool{Lease: 500 * time.Millisecond}
			if how == "by the pool" {
				p.MaxAttempts = 2
			}
			release := make(chan struct{})
			dying, _ := d.replica(p, func(ctx context.Context, turn *client.Turn) error {
				// So much is said that the start of it is in pages.
				for range 40 {
					_ = errors.Join(turn.Text(ctx, strings.Repeat("half ", 600)), turn.EndMessage(ctx))
				}
				_ = turn.Text(ctx, "last")
				<-release
				return nil
			})
			d.prompt("s", "one")
			d.until("s", func(s projection.State) bool { return slices.Contains(said(s), "last") })
			dying.Conn().Close()
			close(release)
			d.replica(p, func(ctx context.Context, turn *client.Turn) error {
				history, err := turn.History(ctx)
				return errors.Join(err, turn.Text(ctx, fmt.Sprintf("%s, attempt %d after %d messages", turn.Prompt, turn.Attempt, len(history))))
			})
			if how == "by a person" {
				d.untilTurns("s", projection.Interrupted)
				d.ok(d.client.Retry(d.ctx, "s", client.Retry{}))
			}
			d.prompt("s", "two")
			if how == "never" {
				d.untilTurns("s", projection.Interrupted, projection.Completed)
				if err := d.client.Retry(d.ctx, "s", client.Retry{}); !errors.Is(err, client.ErrNoTurn) {
					t.Errorf("retrying after a later turn has run: %v", err)
				}
				return
			}
			got := said(d.untilTurns("s", projection.Completed, projection.Completed))
			if !slices.Equal(got, []string{"one, attempt 2 after 1 messages", "two, attempt 1 after 3 messages"}) {
				t.Errorf("said %.40q", got)
			}
		})
	}
}

func TestAReplicaDrains(t *testing.T) {
	d := deploy(t)
	finish := make(chan struct{})
	_, stop := d.replica(client.Pool{Drain: 2 * time.Second}, func(ctx context.Context, turn *client.Turn) error {
		if turn.Prompt == "endless" {
			<-ctx.Done()
			return ctx.Err()
		}
		<-finish
		return ctx.Err()
	})
	d.prompt("a", "short")
	d.prompt("a", "later")
	d.prompt("b", "endless")
	d.untilTurns("a", projection.Running, projection.Queued)
	d.untilTurns("b", projection.Running)
	time.AfterFunc(50*time.Millisecond, func() { close(finish) })
	stop()
	d.untilTurns("a", projection.Completed, projection.Queued)
	d.untilTurns("b", projection.Interrupted)
}

func TestASuspendedTurnGoesOnAtAnotherReplicaWithItsHistory(t *testing.T) {
	d := deploy(t)
	large := strings.Repeat("x", 3*projection.PreviewBytes)
	histories := make(chan []client.Message, 2)
	handle := func(ctx context.Context, turn *client.Turn) error {
		if turn.Prompt == "pay" {
			read := must(turn.StartTool(ctx, "read", large))(d)
			d.ok(errors.Join(read.Result(ctx, large), turn.Text(ctx, "Paying.")))
			return turn.SuspendForApproval(ctx, must(turn.StartTool(ctx, "pay", 5))(d), "Pay 5?")
		}
		histories <- must(turn.History(ctx))(d)
		if tool := turn.ResumedTool(); tool != nil {
			return tool.Result(ctx, fmt.Sprintf("%s %s: %s", tool.Name, tool.Input, turn.Resumed.Decision))
		}
		return nil
	}
	_, stop := d.replica(client.Pool{}, handle)
	d.prompt("s", "pay")
	d.prompt("s", "thanks")
	state := d.untilTurns("s", projection.Waiting, projection.Queued)
	stop()
	must(d.client.Answer(d.ctx, "s", state.Actions[0].ActionID, client.Answer{Decision: client.Allow}))(d)
	d.replica(client.Pool{}, handle)
	d.untilTurns("s", projection.Completed, projection.Completed)

	before := `user pay|assistant  read("large")|tool "large"|assistant Paying. pay(5)`
	for _, want := range []string{before, before + `|tool "pay 5: allow"|user thanks`} {
		var lines []string
		for _, m := range <-histories {
			line := m.Role + " " + m.Text + string(m.Output)
			for _, call := range m.ToolCalls {
				line += fmt.Sprintf(" %s(%s)", call.Name, call.Input)
			}
			lines = append(lines, strings.ReplaceAll(line, large, "large"))
		}
		if got := strings.Join(lines, "|"); got != want {
			t.Errorf("the history is\n%.300s, not\n%s", got, want)
		}
	}
}

func TestATurnThatResumesKnowsItsAttempt(t *testing.T) {
	d := deploy(t)
	attempts := make(chan int, 2)
	d.replica(client.Pool{}, func(ctx context.Context, turn *client.Turn) error {
		if turn.Resumed == nil {
			return turn.Suspend(ctx, map[string]any{"prompt": "Go on?"})
		}
		attempts <- turn.Attempt
		return errors.New("broken")
	})
	d.prompt("s", "go")
	for want := 1; want <= 2; want++ {
		actions := d.untilTurns("s", projection.Waiting).Actions
		must(d.client.Answer(d.ctx, "s", actions[len(actions)-1].ActionID, client.Answer{Decision: client.Allow}))(d)
		if got := <-attempts; got != want {
			t.Errorf("attempt %d resumed as %d", want, got)
		}
		d.untilTurns("s", projection.Failed)
		d.ok(d.client.Retry(d.ctx, "s", client.Retry{}))
	}
}

func TestTheHistoryOfADeletedSessionsTurnSaysThatItIsFenced(t *testing.T) {
	d := deploy(t)
	failure := make(chan error, 1)
	d.replica(client.Pool{}, func(ctx context.Context, turn *client.Turn) error {
		<-ctx.Done()
		_, err := turn.History(ctx)
		failure <- err
		return err
	})
	d.prompt("s", "go")
	d.untilTurns("s", projection.Running)
	must(d.store().Append(d.ctx, "s", "", []byte(`{"eventId":"d","type":"session.deleted"}`)))(d)
	if err := <-failure; !errors.Is(err, client.ErrFenced) {
		t.Error(err)
	}
}

func TestAPromptQueuesInterruptsOrIsRejected(t *testing.T) {
	d := deploy(t)
	d.replica(client.Pool{}, func(ctx context.Context, turn *client.Turn) error {
		var payload client.Prompt
		if d.ok(json.Unmarshal(turn.Payload, &payload)); payload.IfBusy == client.Interrupt {
			panic("at a handler's fault")
		}
		<-ctx.Done()
		return ctx.Err()
	})
	send := func(text, ifBusy string) error {
		_, err := d.client.Prompt(d.ctx, "s", client.Prompt{Text: text, MessageID: text, IfBusy: ifBusy})
		return err
	}
	d.ok(errors.Join(send("one", client.Reject), send("one", client.Reject), send("two", "")))
	d.untilTurns("s", projection.Running, projection.Queued)
	if err := send("three", client.Reject); !errors.Is(err, client.ErrBusy) {
		t.Errorf("a prompt to reject: %v", err)
	}
	if err := send("three", "soon"); !errors.Is(err, client.ErrInvalidEvent) {
		t.Errorf("an unknown IfBusy: %v", err)
	}
	d.ok(send("four", client.Interrupt))
	d.untilTurns("s", projection.Canceled, projection.Canceled, projection.Failed)
}

func TestCancellingAQueuedPromptEndsItsRunWithNoRuntime(t *testing.T) {
	d := deploy(t)
	run := must(d.client.Run(d.ctx, "s", client.Prompt{Text: "one"}))(d)
	d.ok(d.client.Cancel(d.ctx, "s", client.Cancel{}))
	if result := must(run.Result(d.ctx))(d); result.Status != projection.Canceled {
		t.Errorf("%+v", result)
	}
}

func TestACancelReachesBackgroundWork(t *testing.T) {
	d := deploy(t)
	s, turn := d.startTurn(d.client, "s")
	helper := must(turn.StartSubagent(d.ctx, client.SubagentOptions{Background: true}))(d)
	ctx := helper.Context(d.ctx)
	d.ok(errors.Join(turn.Complete(d.ctx), s.Flush(d.ctx), d.client.Cancel(d.ctx, "s", client.Cancel{})))
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), client.ErrCanceled) {
		t.Fatal(context.Cause(ctx))
	}
	d.ok(helper.Cancel(d.ctx))
	if state := d.flushed(s); state.Runtime.BackgroundWork != 0 {
		t.Errorf("%+v", state.Runtime)
	}
}

func TestAPromptThatWasDeletedIsRefused(t *testing.T) {
	d := deploy(t)
	send := func(id string) error {
		_, err := d.client.Prompt(d.ctx, "s", client.Prompt{Text: "hello", MessageID: id})
		return err
	}
	for _, id := range []string{"first", "second"} {
		d.ok(send(id))
		d.ok(ops.Delete(d.ctx, d.store(), "s"))
		if err := send("first"); !errors.Is(err, client.ErrDeleted) {
			t.Errorf("after deleting the %s prompt: %v", id, err)
		}
	}
	if backlog := must(pool.Waiting(d.ctx, d.store(), subjects.Scope{All: true}))(d); backlog.Prompts != 0 {
		t.Errorf("%+v", backlog)
	}
}

// offerWithNoWorker stops the worker once it has offered a prompt in the session "s".
func (d *deployment) offerWithNoWorker() {
	d.prompt("s", "one")
	d.untilTurns("s", projection.Queued)
	d.stopWorker()
}

// refreshOffer makes the stored offer of the session "s" look as new as one that a worker has just written.
func (d *deployment) refreshOffer() {
	var offer envelope.Offer
	st := d.store()
	stored, _, err := st.Offers.Get(d.ctx, "s")
	d.ok(errors.Join(err, json.Unmarshal(stored, &offer)))
	offer.AsOf.Time = time.Now()
	d.ok(st.Offers.Put(d.ctx, "s", must(json.Marshal(offer))(d)))
}

func TestAClaimThatDirectlyFollowsItsOfferNeedsNoVerdict(t *testing.T) {
	d := deploy(t)
	d.offerWithNoWorker()
	d.refreshOffer()
	started, histories := make(chan string, 1), make(chan []client.Message, 1)
	var replica atomic.Pointer[client.Client]
	c, _ := d.replica(client.Pool{}, func(ctx context.Context, turn *client.Turn) error {
		started <- turn.Prompt
		testbed.Eventually(t, func() bool { return replica.Load() != nil }, "the replica's client")
		histories <- must(replica.Load().History(ctx, "s"))(d)
		return nil
	})
	replica.Store(c)
	testbed.Receive(t, started, "one")
	d.startWorker()
	if history := <-histories; len(history) != 1 || history[0].Text != "one" {
		t.Errorf("the history is %+v; it should wait until the snapshot has the claim", history)
	}
	d.untilTurns("s", projection.Completed)
}

func TestAnOfferThatTheLogHasPassedRunsNothing(t *testing.T) {
	d := deploy(t)
	d.offerWithNoWorker()
	d.ok(d.client.Cancel(d.ctx, "s", client.Cancel{}))
	d.refreshOffer()
	var ran ledger
	d.replica(client.Pool{}, ran.echo)
	st := d.store()
	testbed.Eventually(t, func() bool {
		last, err := eventlog.Last(d.ctx, st, "s")
		return err == nil && strings.Contains(string(last.Data), envelope.TurnClaimed)
	}, "the replica to claim the prompt")
	d.startWorker()
	d.prompt("s", "two")
	d.untilTurns("s", projection.Canceled, projection.Completed)
	if runs := ran.with(""); !slices.Equal(runs, []string{"two"}) {
		t.Errorf("the replica ran %q", runs)
	}
}

func TestTwoSuspendedTurnsBothGoOn(t *testing.T) {
	d := deploy(t)
	for range 2 {
		session, turn := d.startTurn(d.client, "s")
		d.ok(errors.Join(turn.Suspend(d.ctx, map[string]any{"prompt": "Go on?"}), session.Close(d.ctx)))
	}
	actions := d.untilTurns("s", projection.Waiting, projection.Waiting).Actions
	d.replica(client.Pool{}, func(context.Context, *client.Turn) error { return nil })
	must(d.client.Answer(d.ctx, "s", actions[0].ActionID, client.Answer{Decision: client.Allow}))(d)
	d.untilTurns("s", projection.Completed, projection.Waiting)
	must(d.client.Answer(d.ctx, "s", actions[1].ActionID, client.Answer{Decision: client.Allow}))(d)
	d.untilTurns("s", projection.Completed, projection.Completed)
}

func TestLostOffersAreWrittenAgain(t *testing.T) {
	d := deploy(t)
	d.offerWithNoWorker()
	st := d.store()
	d.ok(st.JS.DeleteStream(d.ctx, st.Offers.Stream))
	d.startWorker()
	d.replica(client.Pool{}, new(ledger).echo)
	d.untilTurns("s", projection.Completed)
}
