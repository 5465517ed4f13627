package client_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/projection"
)

func (d *deployment) inbox(session string, options client.InboxOptions) (items []client.InboxItem) {
	d.Helper()
	options.NoWait = true
	for item, err := range d.client.Inbox(d.ctx, session, options) {
		d.ok(err)
		items = append(items, item)
	}
	return items
}

func (d *deployment) prompt(session, text string) string {
	d.Helper()
	return must(d.client.Prompt(d.ctx, session, client.Prompt{Text: text}))(d)
}

func (d *deployment) expectInbox(session string, options client.InboxOptions, want ...string) []client.InboxItem {
	d.Helper()
	items := d.inbox(session, options)
	var got []string
	for _, item := range items {
		got = append(got, strings.TrimSpace(item.Kind+" "+item.Text+item.Decision))
	}
	if !slices.Equal(got, want) {
		d.Fatalf("the inbox of %q with %+v has %q; want %q", session, options, got, want)
	}
	return items
}

func echo(ctx context.Context, turn *client.Turn) error { return turn.Text(ctx, "re: "+turn.Prompt) }

func (d *deployment) untilSaid(session string, want ...string) projection.State {
	d.Helper()
	state := d.until(session, func(s projection.State) bool {
		return len(said(s)) >= len(want) && s.Runtime.Status == projection.Completed
	})
	if !slices.Equal(said(state), want) {
		d.Fatalf("it says %q; want %q", said(state), want)
	}
	return state
}

func TestTheInboxHoldsWhatStillWaits(t *testing.T) {
	d := deploy(t)
	for range 2 {
		must(d.client.Prompt(d.ctx, "s", client.Prompt{Text: "one", MessageID: "m1"}))(t)
	}
	d.prompt("s", "two")
	d.prompt("s.other", "elsewhere")
	d.state("s")
	d.state("s.other")
	items := d.expectInbox("s", client.InboxOptions{}, "prompt one", "prompt two")

	s := must(d.client.Open(d.ctx, "s"))(t)
	must(s.Accept(d.ctx, items[0]))(t)
	d.require(s, "perm_1")
	must(d.client.Answer(d.ctx, "s", "perm_1", allow))(t)
	d.ok(d.client.Cancel(d.ctx, "s", client.Cancel{}))
	d.state("s")
	d.expectInbox("s", client.InboxOptions{}, "prompt two", "answer allow", "cancel")

	// The successor asks under the same id. It gets the unserved prompt, and neither the old answer nor the old cancel.
	d.stopWorker()
	s = must(d.client.Open(d.ctx, "s"))(t)
	d.require(s, "perm_1")
	d.expectInbox("s", client.InboxOptions{}, "prompt two")
	d.startWorker()
	if action := d.state("s").ReadModel.PendingActions[0]; action.Answer != nil || action.Epoch != 2 {
		t.Errorf("the new request is %+v", action)
	}
	must(d.client.Answer(d.ctx, "s", "perm_1", client.Answer{Decision: client.Deny}))(t)
	d.state("s")
	d.expectInbox("s", client.InboxOptions{}, "prompt two", "answer deny")
	d.expectInbox("s", client.InboxOptions{All: true, After: items[1].Position}, "answer allow", "cancel", "answer deny")
	if all := d.inbox("", client.InboxOptions{}); len(all) != 3 || !slices.ContainsFunc(all, func(i client.InboxItem) bool { return i.SessionID == "s.other" }) {
		t.Errorf("all inboxes have %+v", all)
	}
	for _, err := range d.client.Inbox(d.ctx, "s", client.InboxOptions{After: "7"}) {
		if !errors.Is(err, inbox.ErrBadPosition) {
			t.Error(err)
		}
	}
}

func TestAnInboxReaderSurvivesARestartAndARecreatedStream(t *testing.T) {
	d := deploy(t)
	var readers []func() (client.InboxItem, error, bool)
	for _, session := range []string{"a b", ""} {
		next, stop := iter.Pull2(d.client.Inbox(d.ctx, session, client.InboxOptions{}))
		defer stop()
		readers = append(readers, next)
	}
	expect := func(text string) (item client.InboxItem) {
		t.Helper()
		d.prompt("a b", text)
		for _, next := range readers {
			var err error
			if item, err, _ = next(); err != nil || item.Text != text || item.SessionID != "a b" {
				t.Fatalf("want %q, got %+v and %v", text, item, err)
			}
		}
		return item
	}
	first := expect("one")
	d.server.Restart()
	second := expect("two")
	d.expectInbox("", client.InboxOptions{After: first.Position}, "prompt two")

	d.state("a b")
	d.stopWorker()
	d.ok(d.server.Store().JS.DeleteStream(d.ctx, d.client.Namespace().InboxStream()))
	d.startWorker()
	expect("three")
	d.expectInbox("", client.InboxOptions{After: second.Position}, "prompt three")
}

// serveTwice is a runtime that dies in a turn, and its successor.
func serveTwice(d *deployment, c *client.Client, session string) {
	d.prompt(session, "before any runtime")
	first := must(c.Open(d.ctx, session))(d)
	ended := inBackground(func() error {
		return first.Serve(d.ctx, func(ctx context.Context, turn *client.Turn) error {
			if err := echo(ctx, turn); err != nil || turn.Prompt != "fatal" {
				return err
			}
			<-ctx.Done()
			return ctx.Err()
		})
	})
	d.prompt(session, "fatal")
	// More than a head can hold.
	want := []string{"re: before any runtime", "re: fatal"}
	for i := range 30 {
		text := strings.Repeat(string(rune('A'+i)), 1000)
		d.prompt(session, text)
		want = append(want, "re: "+text)
	}
	d.until(session, func(s projection.State) bool { return len(said(s)) == 2 })

	second := must(c.Open(d.ctx, session))(d)
	d.ok(second.Emit(d.ctx, "runtime.notice", nil)) // Open alone would wait for the turn or its lease to end
	if err := <-ended; !errors.Is(err, client.ErrFenced) {
		d.Errorf("the first runtime ended with %v", err)
	}
	inBackground(func() error { return second.Serve(d.ctx, echo) })
	d.untilSaid(session, want...)
}

func TestASuccessorServesEachPromptThatIsLeftOnce(t *testing.T) {
	d := deploy(t)
	serveTwice(d, d.client, "s")
}

func TestServeEndsEachTurnByWhatHappened(t *testing.T) {
	d := deploy(t)
	early := d.prompt("s", "cancelled while queued")
	d.ok(d.client.Cancel(d.ctx, "s", client.Cancel{TurnID: early}))
	d.state("s")
	s := must(d.client.Open(d.ctx, "s"))(t)
	ctx, stop := context.WithCancel(d.ctx)
	ended := inBackground(func() error {
		return s.Serve(ctx, func(ctx context.Context, turn *client.Turn) error {
			switch turn.Prompt {
			case "ask":
				_, err := turn.Ask(ctx, "?")
				return err
			case "fail":
				return errors.New("broken")
			}
			return echo(ctx, turn)
		})
	})
	d.prompt("s", "ask")
	d.pendingAction("s")
	d.ok(d.client.Cancel(d.ctx, "s", client.Cancel{}))
	d.prompt("s", "fail")
	d.prompt("s", "fine")
	var outcomes []string
	for _, node := range d.untilSaid("s", "re: fine").Graph {
		if node.NodeType == projection.NodeTurn {
			outcomes = append(outcomes, string(node.Status)+node.Summary)
		}
	}
	if !slices.Equal(outcomes, []string{"canceled", "canceled", "failedbroken", "completed"}) {
		t.Errorf("the turns ended as %q", outcomes)
	}
	stop()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

// The permissions are those of docs/runtimes.md.
func TestARuntimeNeedsOnlyItsOwnSubjects(t *testing.T) {
	d := deploy(t, func(o *server.Options) {
		allowed := func(subjects ...string) *server.SubjectPermission { return &server.SubjectPermission{Allow: subjects} }
		o.NoAuthUser = "operator"
		o.Users = []*server.User{{Username: "operator"}, {Username: "acme", Password: "test", Permissions: &server.Permissions{
			Publish: allowed(
				"agent.events.acme.>",
				"$JS.API.CONSUMER.CREATE.agent_inbox.*.agent.inbox.acme.>", "$JS.FC.>",
				"$JS.API.DIRECT.GET.KV_agent_snapshots.$KV.agent_snapshots.*.acme.>",
			),
			Subscribe: allowed("agent.epoch.acme.>", "_INBOX_acme.>"),
		}}, {Username: "trusted", Password: "test", Permissions: &server.Permissions{Publish: allowed(
			"agent.events.acme.>",
			"$O.agent_objects.>", "$JS.API.STREAM.INFO.OBJ_agent_objects", "$JS.API.DIRECT.GET.OBJ_agent_objects.$O.agent_objects.M.>",
		)}}}
	})
	trusted, large := d.startTurn(d.connect(client.Config{}, nats.UserInfo("trusted", "test")), "acme.large")
	d.ok(must(large.StartTool(d.ctx, "Read", nil))(t).Result(d.ctx, strings.Repeat("a", 2<<20)))
	if tool := d.flushed(trusted).Tools[0]; tool.OutputRef == "" {
		t.Errorf("the large result is %+v", tool)
	}

	user := nats.UserInfo("acme", "test")
	c := d.connect(client.Config{}, user, nats.CustomInboxPrefix("_INBOX_acme"))
	serveTwice(d, c, "acme.1")

	s, turn := d.startTurn(c, "acme.2")
	if joined := must(c.Join(d.ctx, "acme.2"))(t); joined.Epoch() != s.Epoch() {
		t.Errorf("it joined %v", joined.Epoch())
	}
	asked := inBackground(func() error { _, err := turn.Ask(d.ctx, "?"); return err })
	must(d.client.Answer(d.ctx, "acme.2", d.pendingAction("acme.2").ActionID, allow))(t)
	d.ok(<-asked)

	denied := func(what string, err error) {
		if !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), what) {
			t.Errorf("want a denial of %s, got %v", what, err)
		}
	}
	_, err := c.Open(d.ctx, "other.1")
	denied("agent.events.other.1", err)
	denied("agent_objects", turn.Emit(d.ctx, "large", strings.Repeat("a", 2<<20)))
	for _, err := range c.Inbox(d.ctx, "other.1", client.InboxOptions{}) {
		denied("agent.inbox.other.1", err)
	}
	_, err = d.connect(client.Config{}, user).Open(d.ctx, "acme.3")
	denied("_INBOX.", err)
	d.ok(errors.Join(turn.Complete(d.ctx), s.Close(d.ctx)))
}
