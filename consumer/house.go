package consumer

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// keepHouse does the chores that go through all of the worker's sessions, one at a time.
func (t *term) keepHouse() {
	var retention <-chan time.Time
	if t.config.Retention > 0 {
		retention = time.Tick(min(max(t.config.Retention/10, 250*time.Millisecond), 10*time.Minute))
	}
	for {
		var err error
		select {
		case <-t.surveys:
			if err = t.survey(); err != nil {
				time.AfterFunc(time.Second, func() { signal(t.surveys) })
			}
		case <-retention:
			err = t.expire()
		case <-t.ctx.Done():
			return
		}
		if err != nil && t.ctx.Err() == nil {
			t.log.Warn("cannot go through the sessions; trying again later", "cause", err)
		}
	}
}

// sessionsOf lists the sessions of some partitions that have a head.
func (t *term) sessionsOf(partitions []*partition) (ids []string, err error) {
	wanted := make([]bool, t.st.Log.Partitions)
	for _, p := range partitions {
		wanted[p.number] = true
	}
	keys, err := t.st.Snapshots.Keys(t.ctx, subjects.AllSessionKeys)
	for _, key := range keys {
		if id := subjects.SessionOfKey(key); wanted[t.st.Log.Partition(id)] {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// survey visits every session of the partitions that need it. A visit finds its deadline and rewrites its summary.
func (t *term) survey() error {
	partitions := t.owned()
	t.mu.Lock()
	partitions = slices.DeleteFunc(partitions, func(p *partition) bool { return !p.survey })
	t.mu.Unlock()
	if len(partitions) == 0 {
		return nil
	}
	ids, err := t.sessionsOf(partitions)
	for len(ids) > 0 && err == nil {
		t.mu.Lock()
		for room := max(easySessions-t.waiting.Len(), 16); room > 0 && len(ids) > 0; room, ids = room-1, ids[1:] {
			if s := t.slotFor(ids[0]); s != nil {
				s.visit = true
				t.place(s)
			}
		}
		t.mu.Unlock()
		err = retry.Sleep(t.ctx, commitEvery)
	}
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range partitions {
		p.survey = false // the visits that are still to come are due in the checkpoint
	}
	return nil
}

// expire deletes the worker's sessions that have been idle for the retention. The deletion names the count of events
// that was seen here, so the fold refuses it if the session has gone on meanwhile.
func (t *term) expire() error {
	cutoff := t.now().Add(-t.config.Retention)
	owned := make([]bool, t.st.Log.Partitions)
	for _, p := range t.owned() {
		owned[p.number] = true
	}
	idle := map[string]snapshot.Summary{}
	err := t.st.Sessions.Each(t.ctx, subjects.AllSessionKeys, func(key string, value []byte, _ uint64) error {
		var summary snapshot.Summary
		if id := subjects.SessionOfKey(key); owned[t.st.Log.Partition(id)] && jsonx.Unmarshal(value, &summary) == nil &&
			!summary.Deleted && summary.LastActivity.Before(cutoff) {
			idle[id] = snapshot.Summary{EventCount: summary.EventCount, Seq: summary.Seq}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for id, summary := range idle {
		// Renewing a lease is no activity, and an imported session has old times, but neither is idle.
		last, err := eventlog.Last(t.ctx, t.st, id)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if last.Time.After(cutoff) {
			continue
		}
		deletion := envelope.Event{
			Type: envelope.SessionDeleted, EventID: "retention:" + strconv.FormatUint(summary.Seq, 10) + ":" + strconv.FormatInt(last.Time.Unix(), 36),
			Payload: jsonx.Must(map[string]int64{"ifEventCount": summary.EventCount}),
		}
		if _, err := t.st.Append(t.ctx, id, deletion.EventID, deletion.AppendJSON(nil)); err != nil {
			return err
		}
		t.log.Info("deleting a session that has been idle for the retention", "session", id)
	}
	return nil
}
