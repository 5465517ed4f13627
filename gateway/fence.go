package gateway

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/write/pool"
)

// maxKnownEpochs bounds the epochs that a gateway remembers.
const maxKnownEpochs = 1 << 16

// fences tells runtimes that their epoch has been replaced. Only a fold can say so, and a fold for each request would be
// too slow. So it remembers that an epoch was current, until a worker announces another. If that notice is lost, the
// runtime's next event is fenced and brings a new one.
type fences struct {
	store *store.Store

	mu    sync.Mutex
	known map[string]map[envelope.Epoch]*knownEpoch // by session
	count int
}

type knownEpoch struct {
	current bool          // a fold has confirmed it; guarded by fences.mu
	doubted chan struct{} // closed when the entry is forgotten
}

// newFences listens to the workers' notices until ctx ends.
func newFences(ctx context.Context, st *store.Store) (*fences, error) {
	f := &fences{store: st, known: map[string]map[envelope.Epoch]*knownEpoch{}}
	notices, err := st.Conn.Subscribe(string(st.NS)+".epoch.>", f.hear)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = notices.Unsubscribe() })
	}
	return f, err
}

func (f *fences) hear(msg *nats.Msg) {
	session := f.store.NS.Session(msg.Subject)
	f.mu.Lock()
	defer f.mu.Unlock()
	var notice envelope.Notice
	if f.known[session] != nil && jsonx.Unmarshal(msg.Data, &notice) == nil {
		f.forget(session, notice.EpochLabel)
	}
}

// forget drops a session's epochs except one. It needs the lock.
func (f *fences) forget(session string, except envelope.Epoch) {
	for epoch, k := range f.known[session] {
		if epoch != except {
			close(k.doubted)
			delete(f.known[session], epoch)
			f.count--
		}
	}
	if len(f.known[session]) == 0 {
		delete(f.known, session)
	}
}

// entry returns what is known of an epoch. It is made before the fold, so that a notice during the fold is not missed.
func (f *fences) entry(session string, epoch envelope.Epoch) (k *knownEpoch, current bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if k = f.known[session][epoch]; k != nil {
		return k, k.current
	}
	for other := range f.known {
		if f.count < maxKnownEpochs {
			break
		}
		f.forget(other, envelope.Epoch{})
	}
	if f.known[session] == nil {
		f.known[session] = map[envelope.Epoch]*knownEpoch{}
	}
	k = &knownEpoch{doubted: make(chan struct{})}
	f.known[session][epoch] = k
	f.count++
	return k, false
}

// check returns pool.ErrFenced if an epoch has been replaced, and else a channel that is closed when that may have changed.
// latest, if not nil, is the sender's latest event of that epoch: the repeat of one that was applied in its
// time is not fenced.
func (f *fences) check(ctx context.Context, session string, epoch envelope.Epoch, latest *envelope.Event) (doubted <-chan struct{}, err error) {
	if epoch.IsZero() {
		return nil, nil
	}
	k, current := f.entry(session, epoch)
	if current {
		return k.doubted, nil
	}
	defer memory.Release(ctx, memory.Fold)
	current, fenced, err := sessions.CheckEpoch(ctx, f.store, session, epoch, latest)
	if fenced {
		err = pool.Fenced(session)
	} else if current {
		f.mu.Lock()
		defer f.mu.Unlock()
		// The same gateway often serves a runtime and its successor, and then need not wait for the notice.
		k.current = true
		f.forget(session, epoch)
	}
	return k.doubted, err
}

// fenced reports whether a sender's latest event is fenced. If that cannot be read now, a later event will tell.
func (f *fences) fenced(ctx context.Context, session string, e *envelope.Event) bool {
	if e.Type == envelope.Invalid {
		return false
	}
	_, err := f.check(ctx, session, e.Epoch, e)
	return errors.Is(err, pool.ErrFenced)
}

// refuseIfFenced returns pool.ErrFenced if the request names an epoch that has been replaced. With watch, it also ends the
// call when that happens later.
func (c *call) refuseIfFenced(watch bool) error {
	epoch := envelope.ParseEpoch(c.query.Get("epoch"))
	fences, ctx, session := c.server.fences, c.ctx, c.session
	doubted, err := fences.check(ctx, session, epoch, nil)
	if err != nil || !watch || doubted == nil {
		return err
	}
	go func() {
		var err error
		for ; err == nil; doubted, err = fences.check(ctx, session, epoch, nil) {
			select {
			case <-doubted:
			case <-ctx.Done():
				return
			}
		}
		c.cancel(err)
	}()
	return nil
}
