// Package client is agentfold's Go API. A runtime opens a Session, publishes through it and hears back from it; a UI
// reads snapshots, follows them, and answers. The package does not link the NATS server.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// Config says where a deployment is. The zero value finds a local "agentfold serve".
type Config struct {
	// URL is one NATS URL, or several with commas between them. New ignores it.
	URL string
	// Namespace defaults to "agent".
	Namespace subjects.Namespace
	// Domain is the JetStream domain that holds the streams. Set it when connecting through a leaf node.
	Domain string
	// NATS holds options for the connection, such as credentials and TLS. New ignores them.
	NATS []nats.Option

	// MaxInFlight caps the unacknowledged messages of all sessions together; the default is 64. A lower cap packs more
	// events into a message under load. A higher one serves many sessions better over a long round trip.
	MaxInFlight int
	// BufferBytes is how much one publisher holds unacknowledged before publishing blocks; the default is 1 MiB.
	BufferBytes int
}

// ErrClosed is returned by a Client, Publisher or Session that was closed.
var ErrClosed = publisher.ErrClosed

// ErrNotSetUp means that the server has no streams for the namespace.
var ErrNotSetUp = store.ErrNotSetUp

// ErrFull means that the server refused a write for lack of room.
var ErrFull = store.ErrFull

// closeWait is how long Close waits for events that were published but not flushed.
const closeWait = 5 * time.Second

// Client is a connection to one namespace. It is safe for concurrent use, and one serves any number of sessions.
type Client struct {
	conn     *nats.Conn
	names    *store.Store // knows the names only, which is enough to publish and to read an inbox
	ns       subjects.Namespace
	ownsConn bool

	// life ends with Close, and takes all background work with it.
	life context.Context
	end  context.CancelCauseFunc

	publishers *publisher.Group
	transport  func(session string) publisher.Transport
	denials    *store.Denials
	watches    watch.Hub
	replays    replay.Pager

	claims sync.Map // for each session in which a pool of this client runs a turn, the log sequence of its claim
	store  atomic.Pointer[store.Store]
	scoped atomic.Bool // the NATS user has turned out not to be allowed to read the log
}

// Connect dials NATS. Once connected, the client reconnects for ever.
func Connect(ctx context.Context, config Config) (*Client, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	options := []nats.Option{
		nats.Name("agentfold client"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the calls that they concern return them
	}
	conn, err := nats.Connect(cmp.Or(config.URL, nats.DefaultURL), append(options, config.NATS...)...)
	if err != nil {
		return nil, connectError(err)
	}
	c, err := New(conn, config)
	if err != nil {
		conn.Close()
		return nil, err
	}
	c.ownsConn = true
	return c, nil
}

// New uses a connection that the caller keeps and closes. Give it nats.MaxReconnects(-1) to ride out any outage. New
// wraps the connection's error handler, since that is the only place where NATS reports a missing permission.
func New(conn *nats.Conn, config Config) (*Client, error) {
	if config.MaxInFlight < 0 || config.BufferBytes < 0 {
		return nil, errors.New("MaxInFlight and BufferBytes cannot be negative; leave them 0 for the defaults")
	}
	names, err := store.Bind(conn, config.Namespace, config.Domain)
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, names: names, ns: names.NS}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.denials = store.WatchDenials(conn)
	c.publishers, c.transport = publisher.NewGroup(c.life, config.MaxInFlight, config.BufferBytes), publisher.OverNATS(names, c.denials)
	return c, nil
}

// Conn returns the NATS connection.
func (c *Client) Conn() *nats.Conn { return c.conn }

// Namespace returns the namespace.
func (c *Client) Namespace() subjects.Namespace { return c.ns }

// Domain returns the JetStream domain, or "" for that of the connected server.
func (c *Client) Domain() string { return c.names.Domain }

// Close ends the client, and the connection if Connect made it. It first waits up to 5 s for events that are not
// acknowledged yet, and reports those that it has to give up. To wait longer, close the sessions and publishers first.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	err := c.publishers.Close(ctx)
	c.end(fmt.Errorf("the client is %w", ErrClosed))
	if c.ownsConn {
		c.conn.Close()
	}
	return err
}

// open finds the namespace's streams on first use, so that a user who only publishes needs no JetStream API permission.
func (c *Client) open(ctx context.Context) (*store.Store, error) {
	if err := context.Cause(c.life); err != nil {
		return nil, err
	}
	if st := c.store.Load(); st != nil {
		return st, nil
	}
	ctx, done := c.denials.Guard(ctx, "STREAM.INFO."+c.ns.LogStream(), "STREAM.INFO."+c.names.Snapshots.Stream)
	st, err := store.Open(ctx, c.conn, c.ns, c.Domain())
	if err = done(err); err != nil {
		return nil, err
	}
	c.store.CompareAndSwap(nil, st)
	return c.store.Load(), nil
}

// nonce returns 11 random letters and digits, about 64 bits. It is short because every event carries several, and has
// no "-" because ids that start with it are typed on command lines.
func nonce() string {
	const alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	var text [11]byte
	_, _ = rand.Read(text[:]) // never fails
	for i, random := range text {
		text[i] = alphabet[int(random)%len(alphabet)]
	}
	return string(text[:])
}

// connectError says what to do, and never quotes the URL: it may hold a password.
func connectError(err error) error {
	var malformed *url.Error
	switch {
	case errors.As(err, &malformed):
		return errors.New("the NATS URL is malformed; it should look like nats://127.0.0.1:4222")
	case errors.Is(err, nats.ErrNoServers):
		return fmt.Errorf(`%w; start one with "agentfold serve", or check the URL`, err)
	}
	return fmt.Errorf("connect to NATS: %w", err)
}

// fold returns a session as of the end of its log, whether or not a worker has got that far.
func (c *Client) fold(ctx context.Context, session string, observe func(*projection.Outcome)) (*sessions.Fold, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	return sessions.Current(ctx, st, session, observe)
}

// existing is fold for a session that must exist.
func (c *Client) existing(ctx context.Context, session string) (*sessions.Fold, error) {
	now, err := c.fold(ctx, session, nil)
	if err == nil && !now.Exists() {
		return nil, ErrNoSession
	}
	return now, err
}

// current is fold for a runtime. Reading the log takes a permission that covers every session, so a user who lacks it
// waits instead for a worker to bring the snapshot to the place that through names.
func (c *Client) current(ctx context.Context, session string, through func() (envelope.Position, error)) (*sessions.Fold, error) {
	if !c.scoped.Load() {
		if s, err := c.fold(ctx, session, nil); !errors.Is(err, nats.ErrPermissionViolation) {
			return s, err
		}
		c.scoped.Store(true)
	}
	want, err := through()
	if err != nil {
		return nil, err
	}
	st := c.names.Scoped()
	var fold *sessions.Fold
	err = retry.Backoff{Min: 5 * time.Millisecond, Max: time.Second}.Do(ctx, func() (again bool, err error) {
		head, err := sessions.ReadHead(ctx, st, session)
		// The time counts too, since a place in a log that has been recreated may never come again.
		if errors.Is(err, store.ErrNotFound) || err == nil && head.Log.Seq < want.Seq && (want.Time.IsZero() || !head.Log.Time.After(want.Time)) {
			return true, nil
		}
		if err == nil {
			fold, err = sessions.Load(ctx, st, session, nil)
		}
		return err == nil && fold.Coverage().Seq < head.Log.Seq, err // another replica may have answered
	})
	return fold, err
}
