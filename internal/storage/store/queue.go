package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/base/retry"
)

const (
	// AckWait is how soon a message goes to another reader of its queue if nothing is heard of it.
	AckWait = 500 * time.Millisecond
	// pullWait is how long one request for a message stays with the server.
	pullWait = time.Second
	// unusedQueue is how long the server keeps a queue that nobody reads.
	unusedQueue = 10 * time.Minute
)

// Queue is a pull consumer that any number of processes share by its name. Each message goes to one of them at a time.
type Queue struct{ Stream, Name, Filter string }

// Delivery is a message of a Queue. It comes again unless it is acknowledged, so a reply that is lost does no harm.
type Delivery struct {
	Data  []byte
	Again bool // it has been delivered before
	msg   *nats.Msg
	conn  *nats.Conn
}

// Ack says that the message is dealt with.
func (d *Delivery) Ack() { d.reply("+ACK") }

// Hold keeps the message from other readers until release is called.
func (d *Delivery) Hold() (release func()) {
	held, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(AckWait/3, func() {
		for err := held.Err(); err == nil; err = retry.Sleep(held, AckWait/3) {
			d.reply("+WPI")
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// Return gives the message back, to be delivered again after a delay.
func (d *Delivery) Return(delay time.Duration) { d.reply(fmt.Sprintf(`-NAK {"delay":%d}`, delay)) }

func (d *Delivery) reply(text string) { _ = d.conn.Publish(d.msg.Reply, []byte(text)) }

// Pull waits for a queue's next message, through any outage. It creates the queue whenever that may be missing.
func (s *Store) Pull(ctx context.Context, q Queue) (d *Delivery, err error) {
	for d == nil && err == nil {
		if _, exists := s.queues.Load(q); !exists {
			err = s.createQueue(ctx, q)
		}
		if err == nil {
			d, err = s.pullOnce(ctx, q)
		}
		if errors.Is(err, errLost) || errors.Is(err, ErrUnavailable) {
			s.queues.Delete(q)
			err = retry.Sleep(ctx, 50*time.Millisecond)
		}
	}
	return d, err
}

func (s *Store) createQueue(ctx context.Context, q Queue) error {
	config := jetstream.ConsumerConfig{
		Durable: q.Name, FilterSubject: q.Filter, AckPolicy: jetstream.AckExplicitPolicy, AckWait: AckWait,
		MaxWaiting: maxConsumers, InactiveThreshold: unusedQueue,
	}
	request := map[string]any{"stream_name": q.Stream, "config": config}
	err := s.api(ctx, q.Stream, "CONSUMER.CREATE."+q.Stream+"."+q.Name+"."+q.Filter, request, &apiReply{})
	if err == nil {
		s.queues.Store(q, nil)
		time.AfterFunc(unusedQueue/2, func() { s.queues.Delete(q) }) // a gateway meets ever new queues
	}
	return err
}

// pullOnce returns nil and no error if no message came in time. Each request has its own subscription, so that the
// server drops the request of a caller that has stopped waiting.
func (s *Store) pullOnce(ctx context.Context, q Queue) (*Delivery, error) {
	sub, err := s.Conn.SubscribeSync(s.Conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // it fails only on a closed connection
	subject := s.apiSubject("CONSUMER.MSG.NEXT." + q.Stream + "." + q.Name)
	var msg *nats.Msg
	if err = s.Conn.PublishRequest(subject, sub.Subject, fmt.Appendf(nil, `{"batch":1,"expires":%d}`, pullWait)); err == nil {
		wait, cancel := context.WithTimeout(ctx, pullWait+AckWait)
		msg, err = sub.NextMsgWithContext(wait)
		cancel()
	}
	switch {
	case err == nil && msg.Reply != "":
		meta, err := msg.Metadata()
		return &Delivery{Data: msg.Data, Again: err != nil || meta.NumDelivered > 1, msg: msg, conn: s.Conn}, nil
	case err == nil && msg.Header.Get("Status") == "408":
		return nil, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case s.Conn.IsClosed():
		return nil, nats.ErrConnectionClosed
	}
	if err := s.denied(subject); err != nil {
		return nil, err
	}
	return nil, errLost
}
