package consumer

import (
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// idleSession is what retention needs of a session's summary.
type idleSession struct {
	id     string
	seq    uint64
	events int64
}

// listExpired starts to delete the worker's sessions that have been idle for the retention.
func (b *builtin) listExpired() (scanStep, error) {
	cutoff, owned := b.logTime().Add(-b.config.Retention), b.owned()
	var idle []idleSession
	err := b.st.Sessions.Each(b.ctx, subjects.AllSessionKeys, func(key string, value []byte, _ uint64) error {
		var summary snapshot.Summary
		if id := subjects.SessionOfKey(key); owned[b.st.Log.Partition(id)] != nil && jsonx.Unmarshal(value, &summary) == nil &&
			!summary.Deleted && summary.LastActivity.Before(cutoff) {
			idle = append(idle, idleSession{id, summary.Seq, summary.EventCount})
		}
		return nil
	})
	return func() (bool, error) {
		for start := time.Now(); len(idle) > 0 && time.Since(start) < maintenancePause; idle = idle[1:] {
			if err := b.expire(idle[0], cutoff); err != nil {
				return false, err
			}
		}
		return len(idle) == 0, nil
	}, err
}

// expire appends a deletion that names the session's count of events, so the fold refuses it if the session has gone on.
func (b *builtin) expire(s idleSession, cutoff time.Time) error {
	// Renewing a lease does not count as activity, and an imported session has old times, but neither is idle.
	last, err := eventlog.Last(b.ctx, b.st, s.id)
	if err = ignore(err, store.ErrNotFound); err != nil || last.Time.After(cutoff) {
		return err
	}
	prompts, err := erase.Prompts(b.ctx, b.st, s.id)
	if err != nil {
		return err
	}
	deletion := envelope.Event{
		Type: envelope.SessionDeleted, EventID: "retention:" + strconv.FormatUint(s.seq, 10) + ":" + strconv.FormatInt(last.Time.Unix(), 36),
		Payload: jsonx.Must(erase.Deletion{IfEventCount: &s.events, Prompts: prompts}),
	}
	if _, err := b.st.Append(b.ctx, s.id, deletion.EventID, deletion.AppendJSON(nil)); err != nil {
		return err
	}
	b.log.Info("deleting a session that has been idle for the retention", "session", s.id)
	return nil
}
