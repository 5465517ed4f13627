package consumer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// Listing a session's pages costs the server a consumer, so audits come one at a time, with a pause.
	auditPause = 50 * time.Millisecond
	// A sweep audits every session, and so finds what no request has named or what a full queue has dropped.
	firstSweep = 10 * time.Minute
	sweepEvery = 6 * time.Hour
)

// runAudits removes orphaned pages and finds missing ones: first for readers, then on suspicion, then in sweeps.
func (t *term) runAudits() error {
	sub, err := t.conn.Subscribe(t.st.NS.Workers("repair"), func(msg *nats.Msg) {
		if id := string(msg.Data); subjects.CheckSession(id) == nil && t.owns(id) {
			offer(t.repairs, id)
		}
	})
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // it fails only on a closed connection

	var unswept []string
	sweep := time.After(firstSweep/2 + rand.N(firstSweep))
	for {
		switch {
		case len(t.repairs) > 0:
			t.audit(<-t.repairs, true)
		case len(t.audits) > 0:
			t.audit(<-t.audits, false)
		case len(unswept) > 0:
			t.audit(unswept[0], false)
			unswept = unswept[1:]
		default:
			select {
			case id := <-t.repairs:
				t.audit(id, true)
			case id := <-t.audits:
				t.audit(id, false)
			case <-sweep:
				unswept, _ = t.sessionsOf(t.owned()) // after a failure the next sweep does it
				sweep = time.After(sweepEvery)
			case <-t.ctx.Done():
			}
		}
		if err := retry.Sleep(t.ctx, auditPause); err != nil {
			return err
		}
	}
}

func (t *term) owns(session string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.partitions[t.st.Log.Partition(session)] != nil
}

var errNoHead = fmt.Errorf("%w: its head is missing", snapshot.ErrDamaged)

// audit checks one session, and has it rebuilt if it is damaged. A thorough one also reads every page.
func (t *term) audit(id string, thorough bool) {
	t.mu.Lock()
	s := t.slots[t.st.Log.Stored(id)]
	mending := s != nil && s.behind // that ends with an audit of its own
	t.mu.Unlock()
	if mending {
		return
	}
	err := t.collect(id)
	if err == nil && thorough {
		_, err = sessions.Read(t.ctx, t.st, id)
	}
	if thorough && errors.Is(err, store.ErrNotFound) {
		if _, unlogged := eventlog.Next(t.ctx, t.st, id, 0); unlogged == nil {
			err = errNoHead
		}
	}
	if !errors.Is(err, snapshot.ErrDamaged) && !errors.Is(err, sessions.ErrOutdated) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A session with messages on their way is about to get its head.
	if s := t.slotFor(id); s != nil && (!errors.Is(err, errNoHead) || len(s.mail) == 0 && !s.running && !s.behind) {
		s.damage = err
		t.setAside(s)
		t.place(s)
	}
}

func (t *term) collect(id string) error {
	head, err := sessions.ReadHead(t.ctx, t.st, id)
	if err != nil {
		return err
	}
	if head.Projector < projection.Version {
		return sessions.ErrOutdated
	}
	if len(head.Pages) == 0 { // most sessions never had a page, and one read shows that
		if _, revision, _ := t.st.Snapshots.Get(t.ctx, subjects.PageKey(id, "*")); revision == 0 {
			return nil
		}
	}
	removed, err := sessions.Collect(t.ctx, t.st, id)
	if err == nil {
		t.metrics.orphans.Add(float64(removed))
	}
	return err
}
