package pool

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// Fenced returns ErrFenced with the session's name.
func Fenced(session string) error { return fmt.Errorf("session %q is %w", session, ErrFenced) }

// Notices calls handle with each notice that workers announce for a session, until stop is called.
func Notices(st *store.Store, session string, handle func(envelope.Notice)) (stop func(), err error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	sub, err := st.Conn.Subscribe(st.NS.Epoch(session), func(msg *nats.Msg) {
		// Whoever may create a consumer can aim its messages at this subscription, but they keep their stored subject.
		var notice envelope.Notice
		if msg.Subject == msg.Sub.Subject && jsonx.Unmarshal(msg.Data, &notice) == nil {
			handle(notice)
		}
	})
	return func() { _ = sub.Unsubscribe() }, err
}

// Listen calls handle with each inbox item that a session accepts after a sequence of its log, at which it had the given
// epoch. It returns ErrFenced once it has another, or else the cause of ctx's end.
func Listen(ctx context.Context, st *store.Store, session string, epoch envelope.Epoch, after uint64, handle func(envelope.InboxItem)) error {
	ctx, fence := context.WithCancelCause(ctx)
	defer fence(nil)
	stop, err := Notices(st, session, func(notice envelope.Notice) {
		if notice.Seq > after && notice.EpochLabel != epoch {
			fence(Fenced(session))
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for item, err := range (inbox.Reader{Store: st}).Items(ctx, session, envelope.InboxOptions{All: true}) {
		switch {
		case err != nil:
			return err
		case item.Seq <= after:
		case item.Epoch != epoch:
			return Fenced(session)
		default:
			handle(item)
		}
	}
	return context.Cause(ctx)
}
