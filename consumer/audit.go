package consumer

import (
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

var errNoHead = fmt.Errorf("%w: its head is missing", snapshot.ErrDamaged)

// auditNext audits one session that a reader has reported, or else one that is suspect.
func (b *builtin) auditNext() {
	switch {
	case len(b.reported) > 0:
		b.audit(<-b.reported, true)
	case len(b.suspects) > 0:
		b.audit(<-b.suspects, false)
	}
}

// audit checks one session, and has it rebuilt if it is damaged or outdated. A thorough audit also reads every page.
func (b *builtin) audit(id string, thorough bool) {
	var repairing bool
	if b.locked(func() { _, repairing = b.scheduler.Pending(id) }); repairing {
		return // a repair ends with an audit of its own
	}
	err := b.collect(id)
	if err == nil && thorough {
		err = sessions.ReadAll(b.ctx, b.st, id)
	}
	if thorough && errors.Is(err, store.ErrNotFound) {
		if _, logErr := eventlog.Next(b.ctx, b.st, id, 0); logErr == nil {
			err = errNoHead
		}
	}
	if !errors.Is(err, snapshot.ErrDamaged) && !errors.Is(err, sessions.ErrOutdated) {
		return
	}
	b.locked(func() {
		// A session whose commit is on its way is about to get its head.
		if committing, _ := b.scheduler.Pending(id); !committing || !errors.Is(err, errNoHead) {
			b.scheduler.Quarantine(id, err)
		}
	})
}

// collect removes a session's orphaned pages, and finds missing ones.
func (b *builtin) collect(id string) error {
	head, err := sessions.ReadHead(b.ctx, b.st, id)
	if err != nil {
		return err
	}
	if head.Projector < projection.Version {
		return sessions.ErrOutdated
	}
	if len(head.Pages) == 0 { // most sessions never had a page, and one read shows that
		if _, revision, _ := b.st.Snapshots.Get(b.ctx, subjects.PageKey(id, "*")); revision == 0 {
			return nil
		}
	}
	removed, err := sessions.Collect(b.ctx, b.st, id)
	if err == nil {
		b.metrics.orphans.Add(float64(removed))
	}
	return err
}
