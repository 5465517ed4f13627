package runner

import (
	"context"
	"iter"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/cli/remote"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/snapshot"
)

// lookupWait bounds a publisher's optional look-ups in the log. Without permission to read, those would get no answer.
const lookupWait = 3 * time.Second

// Backend connects a runtime to its sessions, over NATS or HTTP. The methods are those of package pool and of client.Client.
type Backend interface {
	Serve(ctx context.Context, o pool.Options, run func(*pool.Claim)) error
	AwaitClaim(ctx context.Context, runtime pool.Runtime, item envelope.InboxItem) (*pool.Claim, error)
	Listen(ctx context.Context, session string, epoch envelope.Epoch, after uint64, handle func(envelope.InboxItem)) error
	Inbox(ctx context.Context, session string, options envelope.InboxOptions) iter.Seq2[envelope.InboxItem, error]
	History(ctx context.Context, session string, threadID ...string) ([]client.Message, error)
	Snapshot(ctx context.Context, session string) (*snapshot.Head, error)
	File(ctx context.Context, session, fileID string) (mediaType string, data []byte, err error)
	Epoch(ctx context.Context, session string) (envelope.EpochState, error)
	Publisher(session string) (Publisher, error)
}

// Publisher sends one session's events. Close returns pool.ErrFenced if the last event of its newest epoch was fenced.
type Publisher interface {
	Publish(ctx context.Context, events ...*envelope.Event) error
	Flush(ctx context.Context) error
	Close(ctx context.Context) error
}

// OverHTTP returns the backend that goes through a gateway.
func OverHTTP(c *remote.Client) Backend { return overHTTP{c} }

type overHTTP struct{ *remote.Client }

func (b overHTTP) Publisher(session string) (Publisher, error) { return b.Client.Publisher(session) }

// OverNATS returns the backend of a client, and of a store that is bound to the same connection.
func OverNATS(c *client.Client, st *store.Store) Backend { return overNATS{c, st} }

type overNATS struct {
	*client.Client
	st *store.Store
}

func (b overNATS) Serve(ctx context.Context, o pool.Options, run func(*pool.Claim)) error {
	return pool.Serve(ctx, b.st, o, run)
}

func (b overNATS) AwaitClaim(ctx context.Context, runtime pool.Runtime, item envelope.InboxItem) (*pool.Claim, error) {
	return pool.AwaitClaim(ctx, b.st, runtime, item)
}

func (b overNATS) Listen(ctx context.Context, session string, epoch envelope.Epoch, after uint64, handle func(envelope.InboxItem)) error {
	return pool.Listen(ctx, b.st, session, epoch, after, handle)
}

// Snapshot asks for the epoch first. That finds out whether the user has only a runtime's permissions, and if so waits
// until the snapshot is current.
func (b overNATS) Snapshot(ctx context.Context, session string) (*snapshot.Head, error) {
	if _, err := b.Epoch(ctx, session); err != nil {
		return nil, err
	}
	return b.Client.Snapshot(ctx, session)
}

func (b overNATS) Publisher(session string) (Publisher, error) {
	p, err := b.Client.Publisher(session)
	return &natsPublisher{Publisher: p, st: b.st, domain: b.Domain(), session: session}, err
}

// natsPublisher checks in Close whether its events were fenced, as a gateway does for its publishers.
type natsPublisher struct {
	*client.Publisher
	st              *store.Store
	domain, session string
	sender          pool.Sender
	latest          atomic.Pointer[envelope.Event]
}

// Publish must not be called concurrently.
func (p *natsPublisher) Publish(ctx context.Context, events ...*envelope.Event) error {
	err := p.Publisher.Publish(ctx, events...)
	for _, e := range events {
		if p.sender.Note(e); err == nil && !e.Epoch.IsZero() && e.Epoch == p.sender.Epoch && e.Type != envelope.Invalid {
			p.latest.Store(&envelope.Event{
				Type: envelope.LeaseReleased, EventID: e.EventID, Epoch: e.Epoch, RuntimeID: e.RuntimeID, Sequence: e.Sequence, ZeroSequence: e.ZeroSequence,
			})
		}
	}
	return err
}

func (p *natsPublisher) Close(ctx context.Context) error {
	latest := p.latest.Load()
	if err := p.Publisher.Close(ctx); err != nil || latest == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupWait)
	defer cancel()
	if st, err := store.Open(ctx, p.st.Conn, p.st.NS, p.domain); err == nil {
		if _, fenced, _ := sessions.CheckEpoch(ctx, st, p.session, latest.Epoch, latest); fenced {
			return pool.Fenced(p.session)
		}
	}
	return nil
}
