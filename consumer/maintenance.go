package consumer

import (
	"maps"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// An audit costs the server a consumer, so the loop pauses between its steps.
	maintenancePause = 50 * time.Millisecond
	firstSweep       = 10 * time.Minute
	sweepEvery       = 6 * time.Hour
	surveyEvery      = 250 * time.Millisecond // it does nothing unless a partition asks for it
)

var scanBackoff = retry.Backoff{Min: time.Second, Max: 10 * time.Minute}

// A scan goes through many sessions in short steps, so that nothing else waits for long.
type scan struct {
	list  func() (scanStep, error) // finds the sessions, and returns the step that works on them
	every time.Duration

	due      time.Time
	listing  bool
	step     scanStep // nil between two passes
	failures int
}

type scanStep func() (done bool, err error)

// purge asks the maintenance loop to remove what a session had before the deletion at seq.
type purge struct {
	session string
	seq     uint64
	done    chan error
}

func (b *builtin) requestPurge(session string, seq uint64) error {
	request := purge{session, seq, make(chan error, 1)}
	select {
	case b.purges <- request:
		return <-request.done
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
}

func (b *builtin) runMaintenance() error {
	sub, err := b.conn.Subscribe(b.st.NS.Workers("repair"), func(msg *nats.Msg) {
		if id := string(msg.Data); subjects.CheckSession(id) == nil && b.owned()[b.st.Log.Partition(id)] != nil {
			offer(b.reported, id)
		}
	})
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // it fails only on a closed connection

	scans := []*scan{
		{list: b.listSurvey, every: surveyEvery},
		{list: b.listSweep, every: sweepEvery, due: time.Now().Add(firstSweep/2 + rand.N(firstSweep))},
	}
	return b.maintain(append(scans, b.cleanupScans()...))
}

// maintain is the loop that does the purges, the audits and the scans. A purge or a reader's report waits for no more
// than a step of each scan. Only listing the sessions, which can take seconds, runs beside the loop.
func (b *builtin) maintain(scans []*scan) error {
	listed := make(chan func(), len(scans))
	pause := time.NewTimer(maintenancePause)
	defer pause.Stop()
	for {
		select {
		case p := <-b.purges:
			err := recoverPanic(func() error { return erase.Session(b.ctx, b.st, p.session, p.seq) })
			if p.done <- err; err == nil {
				b.metrics.erased.Inc()
			}
		case takeList := <-listed:
			takeList()
		case <-pause.C:
			b.auditNext()
			for _, s := range scans {
				b.advanceScan(s, listed)
			}
			pause.Reset(maintenancePause)
		case <-b.ctx.Done():
			return b.ctx.Err()
		}
	}
}

// advanceScan takes a scan's next step, or starts its listing if that is due.
func (b *builtin) advanceScan(s *scan, listed chan<- func()) {
	finish := func(err error) {
		if s.step = nil; err == nil || b.ctx.Err() != nil {
			s.due, s.failures = time.Now().Add(s.every), 0
			return
		}
		b.log.Warn("cannot go through the sessions; trying again later", "cause", err)
		s.due = time.Now().Add(scanBackoff.Delay(s.failures))
		s.failures++
	}
	switch {
	case s.step != nil:
		if done, err := s.step(); done || err != nil {
			finish(err)
		}
	case !s.listing && time.Now().After(s.due):
		s.listing = true
		b.wg.Go(func() {
			step, err := s.list()
			listed <- func() {
				if s.listing, s.step = false, step; err != nil {
					finish(err)
				}
			}
		})
	}
}

// sessionsOf lists the sessions of some partitions that have a head.
func (b *builtin) sessionsOf(partitions map[int]*partition) (ids []string, err error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	keys, err := b.st.Snapshots.Keys(b.ctx, subjects.AllSessionKeys)
	for _, key := range keys {
		if id := subjects.SessionOfKey(key); partitions[b.st.Log.Partition(id)] != nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// listSurvey starts to visit every session of the partitions that need it. A visit finds the session's deadline and
// writes its summary again.
func (b *builtin) listSurvey() (scanStep, error) {
	partitions := b.owned()
	b.locked(func() { maps.DeleteFunc(partitions, func(_ int, p *partition) bool { return !p.survey }) })
	ids, err := b.sessionsOf(partitions)
	return func() (bool, error) {
		b.locked(func() {
			ids = b.scheduler.Visit(ids)
			for _, p := range partitions {
				p.survey = len(ids) > 0 // the scheduler lists the visits that it has taken as due in the checkpoint
			}
		})
		return len(ids) == 0, nil
	}, err
}

// listSweep starts to audit every session, which finds what nobody has reported and what a full queue has dropped.
func (b *builtin) listSweep() (scanStep, error) {
	ids, err := b.sessionsOf(b.owned())
	return func() (bool, error) {
		if len(ids) > 0 {
			b.audit(ids[0], false)
			ids = ids[1:]
		}
		return len(ids) == 0, nil
	}, err
}
