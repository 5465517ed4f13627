package client_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// deployment is a real server, a worker and a client.
type deployment struct {
	*testing.T
	ctx        context.Context
	url        string
	server     *testbed.NATS // nil if the server is a process
	client     *client.Client
	stopWorker func()
}

func deploy(t *testing.T, configure ...func(*server.Options)) *deployment {
	t.Parallel()
	n := testbed.Server(t, configure...)
	d := deployAt(t, n.URL)
	d.server = n
	return d
}

func deployAt(t *testing.T, url string) *deployment {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testbed.Patience)
	t.Cleanup(cancel)
	d := &deployment{T: t, ctx: ctx, url: url}
	d.startWorker()
	d.client = d.connect(client.Config{})
	return d
}

func (d *deployment) startWorker() {
	config := consumer.Config{Partitions: 4, Logger: slog.New(slog.DiscardHandler)}
	worker := must(consumer.New(d.ctx, testbed.Connect(d.T, d.url), config))(d)
	ctx, cancel := context.WithCancel(d.ctx)
	done := inBackground(func() error { return worker.Run(ctx) })
	d.stopWorker = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil && !errors.Is(err, context.Canceled) {
			d.Error(err)
		}
	})
	d.Cleanup(d.stopWorker)
}

func (d *deployment) connect(config client.Config, options ...nats.Option) *client.Client {
	config.URL, config.NATS = d.url, options
	c := must(client.Connect(d.ctx, config))(d)
	d.Cleanup(func() { _ = c.Close() })
	return c
}

func (d *deployment) ok(err error) {
	d.Helper()
	testbed.Check(d.T, err)
}

// must unwraps a call's result, or ends the test.
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		testbed.Check(t, err)
		return value
	}
}

func inBackground(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

// state returns a session's whole state once it holds all that is in the log.
func (d *deployment) state(session string) projection.State {
	d.Helper()
	d.ok(d.client.Await(d.ctx, session))
	return must(d.client.Snapshot(d.ctx, session))(d).State
}

// flushed is state for what a runtime has published.
func (d *deployment) flushed(s *client.Session) projection.State {
	d.Helper()
	d.ok(s.Flush(d.ctx))
	return d.state(s.ID())
}

func (d *deployment) until(session string, cond func(projection.State) bool) (state projection.State) {
	d.Helper()
	testbed.Eventually(d.T, func() bool {
		head, err := d.client.Snapshot(d.ctx, session)
		if err == nil {
			state = head.State
		}
		return err == nil && cond(state)
	}, "the state of ", session)
	return state
}

func (d *deployment) untilStatus(session string, status projection.Status) projection.State {
	d.Helper()
	return d.until(session, func(s projection.State) bool { return s.Runtime.Status == status })
}

// startTurn opens a session and starts a turn in it.
func (d *deployment) startTurn(c *client.Client, session string, options ...client.SessionOptions) (*client.Session, *client.Turn) {
	d.Helper()
	s := must(c.Open(d.ctx, session, options...))(d)
	return s, must(s.StartTurn(d.ctx, "go"))(d)
}

// said returns the assistant's texts.
func said(state projection.State) (texts []string) {
	for _, part := range state.Messages {
		if part.Type == projection.PartText && part.Role == "assistant" {
			texts = append(texts, part.Text)
		}
	}
	return texts
}
