// Package lease renews a runtime's lease for as long as the runtime has work open.
package lease

import (
	"fmt"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// Renewal returns the event that takes or renews a lease. A ttl of 0 says that the runtime is lost.
func Renewal(ttl time.Duration) *envelope.Event {
	return &envelope.Event{Type: envelope.LeaseRenewed, Payload: fmt.Appendf(nil, `{"ttlMs":%d}`, ttl.Milliseconds())}
}

// Keeper renews one runtime's lease after every third of it, while work is open, and then says once that the runtime
// is idle. An idle Keeper has no timer. Its owner's lock must be held for every call.
type Keeper struct {
	ttl     time.Duration
	lock    sync.Locker
	publish func(*envelope.Event) error

	work    openWork
	renewed time.Time
	timer   *time.Timer // set while work may be open
	active  bool        // the runtime has published since it last said that it is idle
	stopped bool
}

// NewKeeper returns a keeper that calls publish, with the lock held, for each renewal. An error stops the renewals
// until the next Note.
func NewKeeper(ttl time.Duration, lock sync.Locker, publish func(*envelope.Event) error) *Keeper {
	return &Keeper{ttl: ttl, lock: lock, publish: publish}
}

// Note takes events that the runtime has published. Any new event renews a lease, so renewed is when they were sent, or
// the zero time if the log may take them for duplicates.
func (k *Keeper) Note(renewed time.Time, events ...*envelope.Event) {
	for _, e := range events {
		k.work.note(e)
		k.active = k.active || e.Type != envelope.LeaseRenewed
	}
	if !renewed.IsZero() {
		k.renewed = renewed
	}
	if k.timer == nil && !k.stopped {
		k.timer = time.AfterFunc(k.ttl/3, k.renew)
	}
}

func (k *Keeper) renew() {
	k.lock.Lock()
	defer k.lock.Unlock()
	switch wait := k.ttl/3 - time.Since(k.renewed); {
	case k.stopped:
	case wait > 0:
		k.timer.Reset(wait)
	case k.work.open():
		if k.publish(Renewal(k.ttl)) != nil {
			k.timer = nil
		} else {
			k.timer.Reset(k.ttl / 3)
		}
	default:
		// The keeper sees only its runtime's recent events, so the session may hold work that it does not know of. This
		// last renewal keeps the runtime from being declared lost for that.
		if k.active {
			_ = k.publish(&envelope.Event{Type: envelope.LeaseRenewed, Payload: fmt.Appendf(nil, `{"ttlMs":%d,"idle":true}`, k.ttl.Milliseconds())})
		}
		k.timer, k.active = nil, false
	}
}

// Working reports whether work is open.
func (k *Keeper) Working() bool { return k.work.open() }

// Stop ends the renewals for good, and reports whether work is open.
func (k *Keeper) Stop() (open bool) {
	if k.stopped = true; k.timer != nil {
		k.timer.Stop()
	}
	return k.work.open()
}
