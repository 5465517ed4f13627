package remote

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/gateway"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/subjects"
)

const session = "a/.."

// start returns a client of a real gateway, whose requests pass through wrap, and a client of its NATS server.
func start(t *testing.T, wrap func(http.Handler, http.ResponseWriter, *http.Request)) (*Client, *client.Client, *httptest.Server) {
	const secret = "9c41e07ab6d25f83c0a7e4d19b62f358"
	server := testbed.Server(t)
	worker, err := consumer.New(t.Context(), server.Connect(), consumer.Config{Logger: slog.New(slog.DiscardHandler)})
	testbed.Check(t, err)
	stopped := make(chan struct{})
	go func() { defer close(stopped); _ = worker.Run(t.Context()) }()
	t.Cleanup(func() { <-stopped })
	direct, err := client.New(server.Connect(), client.Config{})
	testbed.Check(t, err)
	g, err := gateway.New(t.Context(), direct, gateway.Config{Secret: secret})
	testbed.Check(t, err)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { wrap(g, w, r) }))
	t.Cleanup(front.Close)

	key, _ := auth.NewKey(secret)
	token, err := key.Sign(auth.Grant{Subject: "bot", Rights: []auth.Right{auth.Publish}, Scope: subjects.Scope{Sessions: []string{session}}, Expires: time.Now().Add(time.Hour)})
	testbed.Check(t, err)
	c, err := New(front.URL+"/", token+"\n")
	testbed.Check(t, err)
	return c, direct, front
}

func publish(c *Client, session string, events ...*envelope.Event) error {
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	p, err := c.Publisher(session)
	if err != nil {
		return err
	}
	for _, e := range events {
		if err := p.Publish(ctx, e); err != nil {
			return err
		}
	}
	return p.Close(ctx)
}

func TestLostRepliesLoseAndRepeatNothing(t *testing.T) {
	var requests atomic.Int64
	c, direct, _ := start(t, func(g http.Handler, w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 1<<20 {
			t.Error("a request is too large for a default nginx")
		}
		switch requests.Add(1) % 3 {
		case 1:
			g.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case 2:
			http.Error(w, "<html>", http.StatusBadGateway)
		default:
			g.ServeHTTP(w, r)
		}
	})
	var events []*envelope.Event
	var want strings.Builder
	for i := range 3000 {
		text := fmt.Sprintf("%400d", i)
		want.WriteString(text)
		events = append(events, &envelope.Event{EventID: fmt.Sprint("r#", i+1), Type: envelope.ModelDelta, Payload: fmt.Appendf(nil, `{"delta":%q}`, text)})
	}
	c.reached.Store(true) // or a loaded machine would use up the wait for a first answer
	testbed.Check(t, publish(c, session, events...))
	testbed.Check(t, direct.Await(t.Context(), session))
	head, err := direct.Snapshot(t.Context(), session)
	testbed.Check(t, err)
	if state := head.State; state.Messages[0].Text != want.String() || state.Hydration.Duplicates > 0 {
		t.Errorf("%d of %d bytes, and %d duplicates", len(state.Messages[0].Text), want.Len(), state.Hydration.Duplicates)
	}
}

func TestRefusalsAreFinal(t *testing.T) {
	c, direct, _ := start(t, http.Handler.ServeHTTP)
	event := &envelope.Event{EventID: "1", Type: envelope.TurnStarted}
	if refusal, ok := errors.AsType[*refusalError](publish(c, "another", event)); !ok || refusal.Status != http.StatusForbidden {
		t.Errorf("another session gave %v", refusal)
	}
	if err := publish(c, session, &envelope.Event{EventID: "0", Type: envelope.SessionDeleted}, event); !strings.Contains(fmt.Sprint(err), "may not send") {
		t.Errorf("a deletion gave %v", err)
	}
	if page, err := direct.Replay(t.Context(), session, client.ReplayRequest{}); err != nil || len(page.Events) != 1 {
		t.Errorf("the event after the refused one: %+v, %v", page, err)
	}

	for want, handler := range map[string]http.Handler{
		"not that of an agentfold gateway": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		"302 Found":                        http.RedirectHandler("/", http.StatusFound),
		"no answer from the gateway":       http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
	} {
		other := httptest.NewServer(handler)
		c, _ := New(other.URL, "")
		if err := publish(c, session, event); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		other.Close()
	}
	for _, url := range []string{"", "localhost:8080", "nats://localhost", "http://u:hunter2@localhost", "http://localhost?token=hunter2"} {
		if _, err := New(url, ""); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", url, err)
		}
	}
}

func TestInboxGoesOnAfterABrokenConnection(t *testing.T) {
	c, direct, front := start(t, http.Handler.ServeHTTP)
	next, stop := iter.Pull2(c.Inbox(t.Context(), session, client.InboxOptions{}))
	defer stop()
	const prompts = 103 // more than a page
	for i := range prompts {
		_, err := direct.Prompt(t.Context(), session, client.Prompt{Text: fmt.Sprint(i)})
		testbed.Check(t, err)
		if item, err, _ := next(); err != nil || item.Text != fmt.Sprint(i) {
			t.Fatalf("item %d is %q, %v", i, item.Text, err)
		}
		if i < 3 {
			front.CloseClientConnections()
		}
	}
	count := 0
	for item, err := range c.Inbox(t.Context(), session, client.InboxOptions{NoWait: true}) {
		if err != nil || item.Text != fmt.Sprint(count) {
			t.Fatalf("item %d is %q, %v", count, item.Text, err)
		}
		count++
	}
	if count != prompts {
		t.Errorf("the pages have %d items", count)
	}
}

func TestPoolRunsAPromptOnceThoughRepliesAreLost(t *testing.T) {
	var seen sync.Map
	c, direct, _ := start(t, func(g http.Handler, w http.ResponseWriter, r *http.Request) {
		if _, again := seen.LoadOrStore(r.URL.Path, nil); !again && r.Method == http.MethodPost {
			g.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		g.ServeHTTP(w, r)
	})
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	_, err := direct.Prompt(ctx, session, client.Prompt{Text: "hello"})
	testbed.Check(t, err)
	claims, served := make(chan *pool.Claim, 2), make(chan error)
	go func() { served <- c.Serve(ctx, pool.Options{}, func(claim *pool.Claim) { claims <- claim }) }()
	claim := <-claims
	if _, err := c.AwaitClaim(ctx, pool.Options{}.NewRuntime(), claim.Item); !errors.Is(err, pool.ErrTaken) || claim.Item.Text != "hello" {
		t.Fatalf("a second claim of %+v: %v", claim.Item, err)
	}

	testbed.Check(t, direct.Cancel(ctx, session, client.Cancel{}))
	err = c.Listen(ctx, session, claim.Runtime.Epoch, claim.Seq, func(item envelope.InboxItem) {
		if item.Kind != envelope.InboxCancel {
			t.Errorf("heard %+v", item)
		}
		testbed.Check(t, publish(c, session, &envelope.Event{Type: envelope.TurnStarted, EventID: "a", Epoch: envelope.EpochLabel("successor")}))
	})
	late := publish(c, session, &envelope.Event{Type: envelope.TurnCompleted, EventID: "b", Epoch: claim.Runtime.Epoch})
	if cancel(); !errors.Is(err, pool.ErrFenced) || !errors.Is(late, pool.ErrFenced) || !errors.Is(<-served, context.Canceled) || len(claims) > 0 {
		t.Errorf("listening ended with %v and publishing with %v; %d more claims won", err, late, len(claims))
	}
}
