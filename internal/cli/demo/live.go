package demo

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// live prompts itself for ever. To keep the log from growing, it deletes its session now and then and starts over.
func live(s *stage) error {
	for {
		if err := s.openSession(); err != nil {
			return err
		}
		s.publishCreated()
		g, ctx := errgroup.WithContext(s.ctx)
		g.Go(func() error { return s.serve(ctx, chat) })
		g.Go(func() error { return s.tour(ctx) })
		if err := g.Wait(); !errors.Is(err, errLongEnough) {
			return err
		}
		s.closeSession()
		if err := s.delete(); err != nil {
			return err
		}
	}
}

func (s *stage) delete() error {
	p, err := s.client.Publisher(s.id)
	if err != nil {
		return err
	}
	deletion := &envelope.Event{Type: envelope.SessionDeleted, EventID: "delete-" + s.session.RuntimeID()}
	return errors.Join(p.Publish(s.ctx, deletion), p.Close(s.ctx))
}

var errLongEnough = errors.New("the session is long enough")

func (s *stage) tour(ctx context.Context) error {
	for i := 0; ; i++ {
		turn, err := s.client.Run(ctx, s.id, client.Prompt{Text: topics[i%len(topics)].question, By: "demo"})
		if err == nil {
			turn.Discard()
			_, err = turn.Result(ctx)
		}
		if err != nil && !errors.Is(err, store.ErrUnavailable) {
			// If someone deleted the session, ctx ends shortly with ErrFenced, which is the better error.
			_ = retry.Sleep(ctx, 5*time.Second)
			return cmp.Or(context.Cause(ctx), err)
		}
		if err := retry.Sleep(ctx, s.scaled(1500*time.Millisecond)); err != nil {
			return err
		}
		if head, err := s.client.Head(ctx, s.id); err == nil && head.State.Hydration.EventCount >= s.options.LiveEvents {
			return errLongEnough
		}
	}
}
