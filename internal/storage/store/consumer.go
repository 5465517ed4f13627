package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// abandonedAfter is how long the server keeps a consumer whose reader died.
const abandonedAfter = 5 * time.Second

// consumer is one push consumer and its subscription.
type consumer struct {
	store        *Store
	stream, name string
	empty        bool // nothing was pending when it was created

	sub        *nats.Subscription
	messages   chan *nats.Msg
	closed     chan struct{}
	ticker     *time.Ticker
	reconnects uint64
	delivered  uint64
	queued     int // in the subscription, when last asked
	silent     int // ticks since anything arrived
}

// consume creates a consumer that starts at a sequence. Every attempt has a name of its own, because an unanswered one
// may have been placed on a dead server, where its name stays taken.
func (s *Store) consume(ctx context.Context, r *Reader, from uint64) (c *consumer, err error) {
	inherited := s.inheritReplicas.Load()
	err = withRetries(ctx, func(timeout time.Duration) error {
		c = &consumer{
			store: s, stream: r.Stream, name: "agentfold-" + rand.Text()[:16], reconnects: s.Conn.Stats().Reconnects,
			messages: make(chan *nats.Msg, 256), closed: make(chan struct{}), ticker: time.NewTicker(r.Heartbeat),
		}
		err := c.create(ctx, r, from, timeout)
		if err != nil {
			c.close()
		}
		return err
	})
	if errorCode(err) == codeNoTier && !inherited {
		s.inheritReplicas.Store(true)
		return s.consume(ctx, r, from)
	}
	return c, err
}

func (c *consumer) create(ctx context.Context, r *Reader, from uint64, timeout time.Duration) (err error) {
	c.sub, err = c.store.Conn.Subscribe(c.store.Conn.NewInbox(), func(msg *nats.Msg) {
		select {
		case c.messages <- msg:
		case <-c.closed:
		}
	})
	if err != nil {
		return err
	}
	// Flow control bounds what is queued; the client's own limit would drop messages before that.
	if err := c.sub.SetPendingLimits(-1, -1); err != nil {
		return err
	}
	config := jetstream.ConsumerConfig{
		Name: c.name, DeliverSubject: c.sub.Subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, FlowControl: true, IdleHeartbeat: r.Heartbeat, HeadersOnly: r.HeadersOnly,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: abandonedAfter,
	}
	if r.Scoped && !r.Since.IsZero() {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &r.Since
	}
	if c.store.inheritReplicas.Load() {
		config.Replicas, config.Durable = 0, c.name // only a durable one has its stream's replicas; it still expires
	}
	endpoint := "CONSUMER.CREATE." + c.stream + "." + c.name
	if len(r.Filters) == 1 {
		// In this form a permission can hold a user to its own sessions.
		config.FilterSubject = r.Filters[0]
		endpoint += "." + r.Filters[0]
	} else {
		config.FilterSubjects = r.Filters
	}
	var reply struct {
		apiReply
		jetstream.ConsumerInfo
	}
	request := map[string]any{"stream_name": c.stream, "config": config}
	if err := c.store.apiOnce(ctx, c.stream, endpoint, request, &reply, timeout); err != nil {
		return err
	}
	c.empty = reply.NumPending == 0 && reply.Delivered.Consumer == 0
	return nil
}

// close deletes the consumer without waiting for a server that may be dead. If the request is lost, the consumer expires.
func (c *consumer) close() {
	close(c.closed)
	c.ticker.Stop()
	if c.sub == nil {
		return
	}
	_ = c.sub.Unsubscribe()
	if nc := c.store.Conn; nc.IsConnected() {
		_ = nc.PublishRequest(c.store.apiSubject("CONSUMER.DELETE."+c.stream+"."+c.name), c.sub.Subject, nil)
	}
}

// next waits for a message and puts it in r. If the server says instead that nothing is pending, idle is true and r.Seq
// is how far it has looked.
func (c *consumer) next(ctx context.Context, r *Record) (idle bool, err error) {
	for {
		msg, err := c.receive(ctx)
		if err != nil {
			return false, err
		}
		// The reply subject, which no publisher can set, tells a stored message from the server's own.
		if strings.HasPrefix(msg.Reply, "$JS.ACK.") {
			return false, c.parse(msg, r)
		}
		if msg.Header.Get("Status") != "100" {
			return false, fmt.Errorf("%w: %s", errLost, msg.Header.Get("Description"))
		}
		if msg.Reply != "" { // flow control: all before it has been handled
			_ = c.store.Conn.Publish(msg.Reply, nil)
			continue
		}
		if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(c.delivered, 10) {
			return false, fmt.Errorf("%w: its last messages did not arrive", errLost)
		}
		if stalled := msg.Header.Get("Nats-Consumer-Stalled"); stalled != "" {
			_ = c.store.Conn.Publish(stalled, nil)
			continue
		}
		r.Seq, err = strconv.ParseUint(msg.Header.Get("Nats-Last-Stream"), 10, 64)
		return true, err
	}
}

func (c *consumer) receive(ctx context.Context) (*nats.Msg, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.silent = 0
	select { // under load this is all that runs, and it is much cheaper than the select below
	case msg := <-c.messages:
		return msg, nil
	default:
	}
	for {
		select {
		case msg := <-c.messages:
			return msg, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.ticker.C:
			if c.silent++; c.silent > 3 {
				return nil, fmt.Errorf("%w: its heartbeats stopped", errLost)
			}
			if c.store.Conn.Stats().Reconnects != c.reconnects {
				return nil, fmt.Errorf("%w: the connection was cut", errLost)
			}
		}
	}
}

// parse reads the numbers that follow the consumer's name in a reply subject, which every version of its format has:
// deliveries, stream sequence, consumer sequence, time and pending.
func (c *consumer) parse(msg *nats.Msg, r *Record) error {
	_, rest, _ := strings.Cut(msg.Reply, c.name)
	var numbers [5]uint64
	field := -1
	for i := 0; i < len(rest) && field < len(numbers); i++ {
		if rest[i] == '.' {
			field++
		} else if field >= 0 {
			numbers[field] = numbers[field]*10 + uint64(rest[i]-'0')
		}
	}
	if c.delivered++; numbers[2] != c.delivered {
		return fmt.Errorf("%w: a message did not arrive", errLost)
	}
	*r = Record{
		Subject: msg.Subject, Seq: numbers[1], Time: time.Unix(0, int64(numbers[3])).UTC(), Pending: numbers[4],
		Header: msg.Header, Data: msg.Data,
	}
	if c.delivered%64 == 0 { // asking takes the subscription's lock
		c.queued, _, _ = c.sub.Pending()
	}
	if len(c.messages) > 0 {
		r.Queued = uint64(max(c.queued, 0))
	}
	return nil
}
