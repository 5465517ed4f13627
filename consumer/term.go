package consumer

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// How many goroutines do each kind of work. A kind that stalls cannot take another's.
const (
	folders    = 8  // fold sessions that are in memory
	loaders    = 24 // restore a session, then fold it
	committers = 32 // this is the cap on commits in flight
	menders    = 4  // read one session's log by itself
)

const (
	monitorEvery = time.Second
	// Stopping waits this long for the last commits, and then as long again for the checkpoints. What is left undone
	// falls to the next owner.
	stopPatience = 3 * time.Second
)

var errReconnected = errors.New("the connection was cut, and the server may have lost writes meanwhile")

// A term is the time for which a worker can trust what it remembers: the same log, the same buckets, and a connection
// that was never cut. When any of these changes, it forgets everything and starts again from what is stored.
type term struct {
	*Worker
	st         *store.Store
	ctx        context.Context // outlasts Run's, so that the last commits can finish
	end        context.CancelCauseFunc
	reconnects uint64
	ticksFrom  time.Time // see newTerm
	wg         sync.WaitGroup

	skew   atomic.Int64 // the log's clock minus this machine's
	bucket bucketGuard

	checkpointing sync.Mutex
	handedOver    bool // the last checkpoints are written

	room    chan struct{} // wakes the reader
	stirred chan struct{} // wakes the pacer
	surveys chan struct{}
	audits  chan string // sessions whose pages should be counted
	repairs chan string // sessions that a reader found damaged

	// mu guards all below, and the slots and partitions. It is never held during I/O or a fold.
	mu         sync.Mutex
	partitions []*partition     // by number; nil if another's
	slots      map[string]*slot // by stored subject
	reader     readerState
	pace       pace
	closing    bool

	// The work that waits for a goroutine.
	toFold, toLoad, toMend, toErase queue
	urgent, waiting                 list.List // slots to commit: at once, and when the interval has passed
	committable                     sync.Cond
	resting                         list.List // slots with a clean state in memory, longest unused first
	alarms                          alarms

	mailBytes, stateBytes int64
	health
}

func newTerm(w *Worker, st *store.Store, first bool) *term {
	t := &term{
		Worker: w, st: st, reconnects: w.conn.Stats().Reconnects,
		partitions: make([]*partition, st.Log.Partitions), slots: map[string]*slot{},
		room: make(chan struct{}, 1), stirred: make(chan struct{}, 1), surveys: make(chan struct{}, 1),
		audits: make(chan string, 4096), repairs: make(chan string, 64), pace: pace{interval: commitEvery},
	}
	for _, ready := range t.runnerConds() {
		ready.L = &t.mu
	}
	if !first {
		// The runtimes were cut off too. Let them renew their leases before a tick declares them lost.
		t.ticksFrom = time.Now().Add(2 * time.Second)
	}
	return t
}

// run returns nil after stop has ended, or else the reason why the term cannot go on.
func (t *term) run(stop context.Context) error {
	t.ctx, t.end = context.WithCancelCause(context.WithoutCancel(stop))
	defer t.wg.Wait()
	defer t.end(nil)
	t.startRunners()
	t.wg.Go(t.keepPace)
	t.wg.Go(t.keepCheckpoints)
	t.wg.Go(func() { t.end(t.monitor()) })
	t.wg.Go(t.keepReporting)
	t.wg.Go(t.keepHouse)
	t.wg.Go(func() { t.end(t.runAudits()) })

	reading, cancel := context.WithCancel(t.ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	err := t.followShare(reading)
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	if stop.Err() == nil {
		return err
	}
	t.update(func(*fleet.Heartbeat) { t.checked = time.Time{} })
	t.finish()
	return nil
}

// followShare keeps one reader on the partitions that the fleet gives this worker.
func (t *term) followShare(ctx context.Context) error {
	stopReader := func() {}
	defer func() { stopReader() }()
	for {
		if share := t.assigned(); share != nil {
			gained, err := t.acquire(ctx, share)
			if err != nil {
				return err
			}
			if len(gained) > 0 || len(share) != len(t.owned()) {
				stopReader()
				t.swap(share, gained)
				stopReader = t.startReader(ctx, share)
				t.metrics.rebalances.Inc()
				t.log.Info("took its share of the partitions", "partitions", len(share), "new", len(gained))
			}
			t.update(func(*fleet.Heartbeat) { t.checked = time.Now() })
		}
		select {
		case <-t.reassigned:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// finish commits what the reader has handed over, and writes the last checkpoints.
func (t *term) finish() {
	t.mu.Lock()
	t.closing = true
	t.committable.Broadcast()
	t.mu.Unlock()
	clean := false
	for start := time.Now(); !clean && time.Since(start) < stopPatience && t.conn.IsConnected(); {
		if retry.Sleep(t.ctx, 2*time.Millisecond) != nil {
			return
		}
		t.mu.Lock()
		clean = t.mailBytes == 0
		t.mu.Unlock()
	}
	if t.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(t.ctx, stopPatience)
		defer cancel()
		t.writeCheckpoints(ctx, clean)
	}
}

// now is the time on the log's clock, which is the one that deadlines are set by.
func (t *term) now() time.Time { return time.Now().Add(time.Duration(t.skew.Load())) }

// intact ends the term if the connection was cut. Whatever was read since then must not be written.
func (t *term) intact() error {
	if t.conn.Stats().Reconnects != t.reconnects {
		t.end(errReconnected)
	}
	return t.ctx.Err()
}

// offer sends a value if the channel has room for it.
func offer[T any](c chan T, value T) {
	select {
	case c <- value:
	default:
	}
}

func signal(c chan struct{}) { offer(c, struct{}{}) }
