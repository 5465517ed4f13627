package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
)

const (
	// headroom leaves space in a message for our header and those that the server adds when it repeats or replays it.
	headroom = 512
	// setUpWait is how long a stream that has taken events may be missing. A worker recreates one that was deleted.
	setUpWait = 30 * time.Second
)

// permanent lists the errors that no retry fixes. The object store reports an outage in too many ways to list those.
var permanent = []error{store.ErrNotSetUp, store.ErrFull, store.ErrUnfit, nats.ErrConnectionClosed, nats.ErrConnectionDraining, nats.ErrMaxPayload, nats.ErrPermissionViolation}

// OverNATS returns a function that makes a session's transport to the log of st.
func OverNATS(st *store.Store, denials *store.Denials) func(session string) Transport {
	var everAcked atomic.Bool
	return func(session string) Transport {
		subject := st.NS.Events(session)
		quoted := strconv.Quote(subject) // as the server's errors spell it
		return Transport{
			Limit:   cmp.Or(int(st.Conn.MaxPayload()), 1<<20) - headroom - 3*len(subject), // MaxPayload is 0 until connected
			Backoff: retry.Backoff{Min: 250 * time.Millisecond},
			Send: func(ctx context.Context, id string, lines []byte, since time.Time) (uint64, bool, error) {
				guarded, done := denials.Guard(ctx, quoted)
				seq, err := st.Append(guarded, session, id, lines)
				switch err = done(err); {
				case err == nil:
					everAcked.Store(true)
					return seq, false, nil
				case errors.Is(err, nats.ErrNoResponders) && !everAcked.Load():
					// A user who may not ask whether the stream exists learns it from half a minute with nobody listening.
					return 0, false, fmt.Errorf("no stream takes the events of namespace %q; %w", st.NS, store.ErrNotSetUp)
				case errors.Is(err, store.ErrNotSetUp):
					return 0, everAcked.Load() && time.Since(since) < setUpWait, err
				}
				return 0, ctx.Err() != nil || errors.Is(err, store.ErrUnavailable), err
			},
			StorePayload: func(ctx context.Context, ref string, payload []byte) (bool, error) {
				ctx, done := denials.Guard(ctx, st.NS.ObjectsBucket())
				ctx, cancel := context.WithTimeout(ctx, 5*time.Second+time.Duration(len(payload)>>17)*time.Second) // 128 KiB/s
				defer cancel()
				err := done(st.PutObject(ctx, session, ref, payload))
				return err != nil && !slices.ContainsFunc(permanent, func(p error) bool { return errors.Is(err, p) }), err
			},
		}
	}
}
