package ingest

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/lease"
)

// outlet is the way to the sink. It adds what belongs to one publication and not to the input: the epoch and the lease.
// The reading goroutine and the one that renews the lease share it.
type outlet struct {
	sink adapter.Sink
	ttl  time.Duration
	name string // random: the ids of lease events derive from it

	mu     sync.Mutex
	count  int
	holder string // the runtime whose lease is held
	keeper *lease.Keeper
	ctx    context.Context // ends a little after the input's
	batch  []*envelope.Event

	// Set for a new epoch. Epochs that the input names get labels of their own, which keeps their sequences apart.
	label  string
	joins  bool
	epochs map[envelope.Epoch]envelope.Epoch
	epoch  envelope.Epoch
}

func newOutlet(sink adapter.Sink, options Options) *outlet {
	o := &outlet{sink: sink, name: rand.Text()[:16]}
	if options.Lease > 0 && cmp.Or(options.Format, "events") != "events" { // canonical events bring their own leases
		o.ttl = max(options.Lease, time.Millisecond)
	}
	if options.NewEpoch || options.Join {
		o.label, o.joins = cmp.Or(options.Label, o.name), options.Join
		o.epochs = map[envelope.Epoch]envelope.Epoch{}
	}
	return o
}

// Publish sends the events of one record. An adapter's events name their runtime, which holds the lease.
func (o *outlet) Publish(_ context.Context, events ...*envelope.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ttl <= 0 || len(events) == 0 || events[0].Type == envelope.Invalid {
		return o.send(events...)
	}
	o.batch = o.batch[:0]
	// Every turn takes the lease again, since it ends with an epoch that someone else may have replaced.
	if o.holder == "" || slices.ContainsFunc(events, func(e *envelope.Event) bool { return e.Type == envelope.TurnStarted }) {
		o.holder = events[0].RuntimeID
		o.batch = append(o.batch, o.own(lease.Renewal(o.ttl)))
	}
	o.batch = append(o.batch, events...)
	err := o.send(o.batch...)
	if err == nil {
		o.keeper.Note(time.Time{}, events...) // an input that is published again gives duplicates, which renew nothing
	}
	return err
}

func (o *outlet) send(events ...*envelope.Event) error {
	if o.epochs != nil {
		if o.epoch.IsZero() {
			// A duplicate opens no epoch, so an event that is sure to be new does, and one that shows nowhere.
			o.epoch = envelope.EpochLabel(o.label)
			opener := o.own(&envelope.Event{Type: envelope.LeaseReleased})
			if o.joins { // a release would interrupt the turn that the runtime has claimed; the sequence shows that it is joined
				opener = o.own(lease.Renewal(o.ttl))
				opener.RuntimeID, opener.Sequence = o.label, 1
			} else if len(events) > 0 {
				opener.RuntimeID = events[0].RuntimeID
			}
			opener.Epoch = o.epoch
			if err := o.sink.Publish(o.ctx, opener); err != nil {
				return err
			}
		}
		events = slices.Clone(events)
		for i, e := range events { // on copies, since a refused event may be sent again
			events[i] = new(*e)
			if events[i].Epoch = o.relabel(e.Epoch); o.joins {
				events[i].RuntimeID = o.label
			}
		}
	}
	if len(events) == 0 {
		return nil
	}
	return o.sink.Publish(o.ctx, events...)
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

// own stamps an event that the outlet adds to the input.
func (o *outlet) own(e *envelope.Event) *envelope.Event {
	o.count++
	e.EventID, e.RuntimeID = o.name+"#"+strconv.Itoa(o.count), o.holder
	return e
}

// begin starts an input, whose events are sent until ctx ends. Its lease is renewed while it has work open.
func (o *outlet) begin(ctx context.Context) {
	o.ctx = ctx
	o.keeper = lease.NewKeeper(o.ttl, &o.mu, func(renewal *envelope.Event) error { return o.send(o.own(renewal)) })
}

// endLease settles the lease of an input that has ended, cleanly or cut short.
func (o *outlet) endLease(cut, growing bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer func() { o.holder = "" }()
	switch lost := o.keeper.Stop() && cut; {
	case o.holder == "" || lost && growing:
		return nil
	case lost:
		return o.send(o.own(lease.Renewal(0)))
	}
	return o.send(o.own(&envelope.Event{Type: envelope.LeaseReleased}))
}
