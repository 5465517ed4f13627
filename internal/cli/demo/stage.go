package demo

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/projection"
)

type object = map[string]any

// stage holds one session while a script plays in it. It keeps the first error and skips all steps after that, so that
// a script needs no error handling.
type stage struct {
	ctx       context.Context
	client    *client.Client
	options   Options
	id, title string
	session   *client.Session

	mu      sync.Mutex
	failure error
}

// state returns the session's state from earlier runs, if there were any.
func (s *stage) state() (projection.State, error) {
	if err := s.client.Await(s.ctx, s.id); err != nil && !errors.Is(err, client.ErrNoSession) {
		return projection.State{}, err
	}
	head, err := s.client.Snapshot(s.ctx, s.id)
	if errors.Is(err, client.ErrNoSession) {
		return projection.State{}, nil
	}
	if err != nil {
		return projection.State{}, err
	}
	return head.State, nil
}

// openSession opens a new epoch. The lease is long because an approval may wait for days, and renewals are log entries too.
func (s *stage) openSession() error {
	session, err := s.client.Open(s.ctx, s.id, client.SessionOptions{Name: "demo", Lease: 24 * time.Hour})
	if err == nil {
		s.session = session
	}
	return err
}

func (s *stage) closeSession() {
	if s.session != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), time.Second)
		defer cancel()
		_ = s.session.Close(ctx) // the next run's epoch ends any work that this leaves open
	}
}

func (s *stage) publishCreated() {
	facts := object{"title": s.title, "model": "scripted", "cwd": "/srv/shop"}
	s.do(func() error { return s.session.Emit(s.ctx, envelope.SessionCreated, facts) })
}

func (s *stage) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		return context.Cause(s.ctx)
	}
	return s.failure
}

func (s *stage) do(step func() error) {
	if s.err() != nil {
		return
	}
	if err := step(); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = err
	}
}

func (s *stage) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) / s.options.Speed)
}

// turn plays one turn of the script, which a person may cancel.
func (s *stage) turn(prompt string, play func(actor)) {
	s.do(func() error {
		turn, err := s.session.StartTurn(s.ctx, prompt)
		if err != nil {
			return err
		}
		if err = s.runTurn(turn.Context(s.ctx), turn, play); errors.Is(err, client.ErrCanceled) {
			return turn.Cancel(s.ctx)
		}
		return err
	})
}

func (s *stage) serve(ctx context.Context, reply func(actor, string)) error {
	return s.session.Serve(ctx, func(ctx context.Context, turn *client.Turn) error {
		return s.runTurn(ctx, turn, func(a actor) { reply(a, turn.Prompt) })
	})
}

// runTurn completes the turn after play, with a usage that fits what was said.
func (s *stage) runTurn(ctx context.Context, turn *client.Turn, play func(actor)) error {
	a := actor{stage: &stage{ctx: ctx, options: s.options, session: s.session}, agent: &turn.Agent, tokens: new(atomic.Int64)}
	play(a)
	if err := a.err(); err != nil {
		return err
	}
	out := a.tokens.Load()
	usage := projection.Usage{InputTokens: 900 + 6*out, OutputTokens: out, CacheReadTokens: 11_200}
	return turn.Complete(ctx, client.Ending{StopReason: "end_turn", Usage: usage, CostUSD: float64(3*usage.InputTokens+15*out) / 1e6})
}

// actor is the agent that a script drives. Each turn has its own stage, so an error or a cancel ends only that turn.
type actor struct {
	*stage
	agent  *client.Agent
	tokens *atomic.Int64
}

func (a actor) pause(d time.Duration) {
	a.do(func() error {
		_ = retry.Sleep(a.ctx, a.scaled(d))
		return context.Cause(a.ctx)
	})
}

// say streams Markdown. A script cannot hold backticks in a raw string, so it writes ´ for them.
func (a actor) say(text string) { a.stream(a.agent.Text, strings.ReplaceAll(text, "´", "`")) }

func (a actor) think(text string) { a.stream(a.agent.Reason, text) }

func (a actor) stream(write func(context.Context, string) error, text string) {
	for text != "" {
		n := min(len(text), 3+rand.IntN(8))
		a.do(func() error { return write(a.ctx, text[:n]) })
		a.pause(time.Duration(12+rand.IntN(36)) * time.Millisecond)
		a.tokens.Add(1)
		text = text[n:]
	}
}

// call reports a tool, lets work run while that is open, and ends it with work's output, which may be an error.
func (a actor) call(name string, input object, work func(*client.Tool) any) {
	a.do(func() error {
		tool, err := a.agent.StartTool(a.ctx, name, input)
		if err != nil {
			return err
		}
		output := work(tool)
		if err := a.err(); err != nil {
			return err
		}
		if cause, failed := output.(error); failed {
			return tool.Fail(a.ctx, cause)
		}
		return tool.Result(a.ctx, output)
	})
}

// tool is a call that takes a moment, and longer for each line of progress.
func (a actor) tool(name string, input object, output any, progress ...string) {
	a.call(name, input, func(tool *client.Tool) any {
		a.progress(tool, progress...)
		return output
	})
}

func (a actor) progress(tool *client.Tool, lines ...string) {
	a.pause(500 * time.Millisecond)
	for _, line := range lines {
		a.do(func() error { return tool.Progress(a.ctx, line) })
		a.pause(700 * time.Millisecond)
	}
}

func (a actor) publish(e envelope.Event, payload object) {
	e.Payload = jsonx.Must(payload)
	a.do(func() error { return a.agent.Publish(a.ctx, &e) })
}

// delegate runs a subagent under the call that starts it.
func (a actor) delegate(role, description, prompt, summary string, play func(actor)) {
	a.call("Agent", object{"role": role, "prompt": prompt}, func(tool *client.Tool) any {
		a.do(func() error {
			sub, err := a.agent.StartSubagent(a.ctx, client.SubagentOptions{Role: role, Description: description, Prompt: prompt, ToolCallID: tool.ID})
			if err != nil {
				return err
			}
			play(actor{a.stage, &sub.Agent, a.tokens})
			a.do(func() error { return sub.Complete(a.ctx, summary) })
			return nil
		})
		return summary
	})
}
