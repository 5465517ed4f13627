package ingest

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
)

// outlet is the way to the sink. It adds what belongs to one publication and not to the input: the epoch and the lease.
// The reading goroutine and the one that renews the lease share it.
type outlet struct {
	sink adapter.Sink
	ttl  time.Duration
	name string // random: the ids of lease events and the label of a new epoch derive from it

	mu     sync.Mutex
	count  int
	holder string // the runtime whose lease is held
	batch  []*envelope.Event

	// Set for a new epoch. Epochs that the input names get labels of their own, which keeps their sequences apart.
	epochs map[envelope.Epoch]envelope.Epoch
	epoch  envelope.Epoch
}

func newOutlet(sink adapter.Sink, options Options) *outlet {
	o := &outlet{sink: sink, ttl: options.Lease, name: rand.Text()[:16]}
	if options.NewEpoch {
		o.epochs = map[envelope.Epoch]envelope.Epoch{}
	}
	return o
}

// send publishes the events of one record. If busy, runtime holds a lease after them; if not, it holds none.
func (o *outlet) send(ctx context.Context, runtime string, busy bool, events ...*envelope.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.batch = o.batch[:0]
	if busy && o.holder == "" && o.ttl > 0 {
		o.holder = runtime
		o.batch = append(o.batch, o.renewal())
	}
	o.batch = append(o.batch, events...)
	if !busy && o.holder != "" {
		o.batch = append(o.batch, o.leaseEvent(envelope.LeaseReleased, nil))
		o.holder = ""
	}
	return o.publish(ctx, o.batch...)
}

func (o *outlet) publish(ctx context.Context, events ...*envelope.Event) error {
	if o.epochs != nil {
		if o.epoch.IsZero() {
			// A duplicate opens no epoch, so an event that is sure to be new does, and one that shows nowhere.
			o.epoch = envelope.EpochLabel(o.name)
			opener := o.leaseEvent(envelope.LeaseReleased, nil)
			if len(events) > 0 {
				opener.RuntimeID = events[0].RuntimeID
			}
			opener.Epoch = o.epoch
			if err := o.sink.Publish(ctx, opener); err != nil {
				return err
			}
		}
		for _, e := range events {
			e.Epoch = o.relabel(e.Epoch)
		}
	}
	if len(events) == 0 {
		return nil
	}
	return o.sink.Publish(ctx, events...)
}

func (o *outlet) relabel(own envelope.Epoch) envelope.Epoch {
	if own.IsZero() {
		return o.epoch
	}
	label, known := o.epochs[own]
	if !known {
		if len(o.epochs) > 0 {
			o.epoch = envelope.EpochLabel(o.name + "." + strconv.Itoa(len(o.epochs)+1))
		}
		label, o.epochs[own] = o.epoch, o.epoch
	}
	return label
}

func (o *outlet) leaseEvent(eventType string, payload []byte) *envelope.Event {
	o.count++
	return &envelope.Event{EventID: o.name + "#" + strconv.Itoa(o.count), Type: eventType, RuntimeID: o.holder, Payload: payload}
}

func (o *outlet) renewal() *envelope.Event {
	return o.leaseEvent(envelope.LeaseRenewed, fmt.Appendf(nil, `{"ttlMs":%d}`, max(o.ttl.Milliseconds(), 1)))
}

// keepLease renews a held lease until stop is called. It does so while lines come too: they may all be duplicates, or
// give no event, and then renew nothing.
func (o *outlet) keepLease(ctx context.Context) (stop func()) {
	if o.ttl <= 0 {
		return func() {}
	}
	done := make(chan struct{})
	var keeper sync.WaitGroup
	keeper.Go(func() {
		ticker := time.NewTicker(max(o.ttl/3, time.Millisecond))
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			o.mu.Lock()
			if o.holder != "" {
				_ = o.publish(ctx, o.renewal()) // a sink that has failed also fails the next line, or the end
			}
			o.mu.Unlock()
		}
	})
	return func() {
		close(done)
		keeper.Wait()
	}
}

// endLease settles the lease of an input that has ended, cleanly or cut short, once keepLease has stopped.
func (o *outlet) endLease(ctx context.Context, cut, growing bool) error {
	defer func() { o.holder = "" }()
	switch {
	case o.holder == "" || cut && growing:
		return nil
	case cut:
		return o.publish(ctx, o.leaseEvent(envelope.LeaseRenewed, []byte(`{"ttlMs":0}`)))
	}
	return o.publish(ctx, o.leaseEvent(envelope.LeaseReleased, nil))
}
