package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/pool"
)

const (
	// cancelWait is how long a command gets to end a cancelled turn before it is stopped.
	cancelWait = 5 * time.Second
	// exitWait is how long a command that may serve only one prompt gets to exit, before it is given another.
	exitWait = time.Second
)

var errIgnored = errors.New("the agent read the prompt and exited with no output; if it serves only one prompt, " +
	"it should leave out turn.completed and let its exit complete the turn")

// session is a replica's hold on one session, under one epoch. The goroutine of run owns the fields after done.
type session struct {
	*replica
	id  string
	log *slog.Logger
	out *output
	// Further prompts are claimed until claiming ends. retire ends it.
	claiming context.Context
	retire   context.CancelFunc
	done     chan struct{}

	item     *envelope.InboxItem // the one that was claimed last
	agent    *agent              // nil while no command runs
	canceled <-chan time.Time    // set from a cancel of the claimed turn; it fires after cancelWait
}

// run serves the claimed turn and those that follow it. It returns nil when the session has become idle.
func (s *session) run(ctx context.Context, claim *pool.Claim) error {
	var feeding sync.WaitGroup
	defer feeding.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer s.retire()

	items := make(chan *envelope.InboxItem)
	f := newFeed(s.backend, s.id, claim.Runtime, func(item *envelope.InboxItem) {
		select {
		case items <- item:
		case <-ctx.Done():
		}
	})
	f.claimed(&claim.Item)
	feeding.Go(func() {
		if err := f.listen(ctx, claim.Seq); ctx.Err() == nil {
			s.out.lose(err)
		}
	})
	if s.Format == formatAGUI {
		return s.callServer(ctx, &claim.Item, items)
	}

	claiming := make(chan struct{})
	feeding.Go(func() {
		defer close(claiming)
		err := f.claimPrompts(s.claiming, envelope.InboxOptions{}, func(next *envelope.InboxItem) error {
			err := s.out.awaitTurnEnd(s.claiming)
			// The command remembers the attempt that a retry retracts, and the conversation of its own thread.
			if s.out.madeDurableRequest() || next.Attempt > 1 || next.ThreadID != claim.Item.ThreadID {
				s.retire()
			}
			return cmp.Or(err, s.claiming.Err())
		})
		if s.claiming.Err() == nil && !errors.Is(err, errRewound) { // after a rewind, the next claim starts a new command
			s.out.lose(err)
		}
	})
	s.start(ctx, &claim.Item, true)
	err := s.drive(ctx, items, claiming)
	s.stopAgent(err == nil)
	return err
}

// drive passes items to the command and watches it, until claiming is closed and no work is left.
func (s *session) drive(ctx context.Context, items <-chan *envelope.InboxItem, claiming <-chan struct{}) error {
	var idle <-chan time.Time
	for {
		switch {
		case s.out.inTurn():
			idle = nil
		case s.agent == nil, s.out.madeDurableRequest(): // the answer to that is claimed like a prompt, by any replica
			if s.retire(); claiming == nil {
				return nil
			}
		case s.out.working():
			idle = nil
		case claiming == nil:
			return nil
		case idle == nil:
			idle = time.After(s.Idle)
			s.makeRoom()
		}
		var exited <-chan struct{}
		if s.agent != nil {
			exited = s.agent.ended
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.out.changed:
		case <-claiming:
			claiming = nil
		case <-idle:
			s.retire()
		case item := <-items:
			s.handle(ctx, item)
		case <-exited:
			s.agentEnded(ctx)
		case <-s.canceled:
			if s.out.inTurn() {
				s.stopAgent(false)
				s.out.end(envelope.TurnCanceled, object{"stopReason": "stopped"})
			}
		}
	}
}

func (s *session) handle(ctx context.Context, item *envelope.InboxItem) {
	switch {
	case item.Kind == envelope.InboxPrompt:
		s.canceled = nil
		s.out.begin(item)
		// On its way out it might still read the prompt, and nobody could tell whether that had run.
		if s.Format == formatEvents && s.agent != nil && !s.servesMany.Load() && s.agent.exitsAfterTurn(ctx) {
			s.agent = nil
		}
		s.start(ctx, item, true)
	case s.agent == nil:
	case item.Background: // stopping the command is the only way to cancel every kind of background work
		if !s.out.inTurn() {
			s.stopAgent(false)
		}
	default:
		if item.Kind == envelope.InboxCancel && item.TurnID == s.item.TurnID && s.canceled == nil {
			s.canceled = time.After(cancelWait)
		}
		s.agent.send(input{InboxItem: item})
	}
}

// start gives a claimed item to the command, which it starts if none is running.
func (s *session) start(ctx context.Context, item *envelope.InboxItem, mayResume bool) {
	s.item = item
	prompt, err := readInput(ctx, s.backend, item)
	if err == nil && s.agent == nil {
		var past *past
		if past, err = readPast(ctx, s.backend, s.Format, item); err == nil {
			if !mayResume {
				past.agent = agentSession{}
			}
			s.agent, err = s.startAgent(past)
		}
	}
	if err == nil {
		s.agent.send(prompt)
	} else if ctx.Err() == nil {
		s.fail(fmt.Errorf("the agent could not be started: %w", err), object{})
	}
}

func (s *session) fail(err error, payload object) {
	if payload["message"] = err.Error(); s.out.end(envelope.TurnFailed, payload) {
		s.log.Warn("the turn failed", "cause", err)
	}
}

// agentEnded settles the claimed turn after the command has exited, or has been stopped for a fault.
func (s *session) agentEnded(ctx context.Context) {
	a := s.agent
	switch s.agent = nil; {
	case !s.out.inTurn():
	case s.canceled != nil:
		s.out.end(envelope.TurnCanceled, object{"stopReason": "stopped"})
	case errors.Is(a.fault, errCannotResume):
		s.start(ctx, s.item, false)
	case a.missedPrompt(): // it was on its way out when the prompt came
		s.start(ctx, s.item, true)
	case a.fault != nil || a.child.code != 0 || s.Format != formatEvents:
		s.fail(cmp.Or(a.fault, fmt.Errorf("the agent ended in mid-turn with exit code %d", a.child.code)), object{"exitCode": a.child.code})
	case a.ignoredPrompt():
		s.fail(errIgnored, object{"exitCode": 0})
	default:
		s.out.end(envelope.TurnCompleted, object{})
	}
}

func (s *session) stopAgent(gently bool) {
	if s.agent != nil {
		s.agent.child.stop(gently)
		<-s.agent.ended
		s.agent = nil
	}
}
