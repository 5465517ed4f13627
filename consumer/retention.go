package consumer

import (
	"cmp"
	"errors"
	"maps"
	"slices"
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

const (
	// A deletion's marker is kept for the retention, or else for defaultMarkerAge. A worker that was frozen for as long as
	// minMarkerAge has lost its connection, and with that all that it held.
	defaultMarkerAge, minMarkerAge = 7 * 24 * time.Hour, 10 * time.Second
	// abandonedUpload is how long an upload may stall before its chunks are collected.
	abandonedUpload = 10 * time.Minute
)

func (b *builtin) markerAge() time.Duration {
	return max(cmp.Or(b.config.Retention, defaultMarkerAge), minMarkerAge)
}

// cleanupScans returns the scans that keep the storage bounded.
func (b *builtin) cleanupScans() []*scan {
	expireEvery := sweepEvery
	if b.config.Retention > 0 {
		expireEvery = min(max(b.config.Retention/10, 250*time.Millisecond), 10*time.Minute)
	}
	collectEvery := min(b.markerAge(), time.Hour)
	return []*scan{
		{list: b.listPending, every: 2 * time.Second, due: time.Now().Add(time.Second)},
		{list: b.listRevived, every: sweepEvery, due: time.Now().Add(3 * time.Second)},
		{list: b.listExpired, every: expireEvery, due: time.Now().Add(min(expireEvery, firstSweep))},
		{list: b.listObjects, every: collectEvery, due: time.Now().Add(min(collectEvery, firstSweep))},
	}
}

// inSteps returns the step of a scan that calls do with each item. An item that fails does not hold up the others.
func inSteps[T any](items []T, do func(T) error) scanStep {
	var failed error
	return func() (bool, error) {
		for start := time.Now(); len(items) > 0 && time.Since(start) < maintenancePause; items = items[1:] {
			err := recoverPanic(func() error { return do(items[0]) })
			if errors.Is(err, store.ErrUnavailable) {
				return false, err
			}
			failed = cmp.Or(failed, err)
		}
		if len(items) > 0 {
			return false, nil
		}
		return true, failed
	}
}

// listPending starts to finish the deletions that a full store had no room for.
func (b *builtin) listPending() (scanStep, error) {
	pending, err := erase.Unfinished(b.ctx, b.st)
	return inSteps(pending, func(p *erase.Pending) error {
		if b.owned()[b.st.Log.Partition(p.Session)] == nil {
			return nil
		}
		return p.Finish(b.ctx, b.st)
	}), err
}

// listRevived starts to look for what a server's crash may have brought back of deleted sessions. Such a crash starts a
// new run, and with that a new pass.
func (b *builtin) listRevived() (scanStep, error) {
	owned := b.owned()
	values, err := erase.Values(b.ctx, b.st)
	values = slices.DeleteFunc(values, func(v erase.Value) bool { return owned[b.st.Log.Partition(v.Session)] == nil })
	return inSteps(values, func(v erase.Value) error { return v.RemoveIfErased(b.ctx, b.st) }), err
}

// idleSession is what retention needs of a session's summary.
type idleSession struct {
	id      string
	seq     uint64 // 0 if it has no summary
	events  int64
	deleted bool
}

// listExpired starts to delete the worker's sessions that have been idle for the retention, and to remove old markers.
func (b *builtin) listExpired() (scanStep, error) {
	now, owned, retains := b.logTime(), b.owned(), b.config.Retention > 0
	cutoff, markerCutoff := now.Add(-b.config.Retention), now.Add(-b.markerAge())
	var idle []idleSession
	listed := map[string]bool{}
	err := b.st.Sessions.Each(b.ctx, subjects.AllSessionKeys, func(key string, value []byte, _ uint64) error {
		var s snapshot.Summary
		if id := subjects.SessionOfKey(key); owned[b.st.Log.Partition(id)] != nil && jsonx.Unmarshal(value, &s) == nil {
			if listed[id] = true; s.Deleted && s.LoggedAt.Before(markerCutoff) || !s.Deleted && retains && s.LastActivity.Before(cutoff) {
				idle = append(idle, idleSession{id, s.Seq, s.EventCount, s.Deleted})
			}
		}
		return nil
	})
	if err == nil && retains && b.health.full() { // the log may have taken the room for its sessions' summaries
		err = eventlog.Scan(b.ctx, b.st, slices.Collect(maps.Keys(owned)), store.Reader{HeadersOnly: true, Handle: func(r *store.Record) error {
			if r.Time.After(cutoff) {
				return store.Stop
			}
			if partition, id, canonical, err := b.st.Log.ParseStored(r.Subject); err == nil && canonical && owned[partition] != nil && !listed[id] {
				idle, listed[id] = append(idle, idleSession{id: id}), true
			}
			return nil
		}})
	}
	return inSteps(idle, func(s idleSession) error {
		if s.deleted {
			return erase.Expire(b.ctx, b.st, s.id, markerCutoff)
		}
		return b.expire(s, cutoff)
	}), err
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
	b.log.Info("deleting a session that has been idle for the retention", "session", s.id)
	deletion := envelope.Event{
		Type: envelope.SessionDeleted, EventID: "retention:" + strconv.FormatUint(s.seq, 10) + ":" + strconv.FormatInt(last.Time.Unix(), 36),
		Payload: jsonx.Must(erase.Deletion{IfEventCount: &s.events, Prompts: prompts}),
	}
	if s.seq != 0 && !b.health.full() { // on a full store the summary's count may be out of date
		if _, err := b.st.Append(b.ctx, s.id, deletion.EventID, deletion.AppendJSON(nil)); !errors.Is(err, store.ErrFull) {
			return err
		}
	}
	pending, err := erase.Plan(b.ctx, b.st, s.id, last.Seq+1, deletion.AppendJSON(nil))
	if err != nil {
		return err
	}
	return pending.Finish(b.ctx, b.st)
}

// planIfFull plans a deletion that the fold has accepted among a job's messages, if err says that there is no room to
// commit it. Its purge is what makes room.
func (b *builtin) planIfFull(s *sessionState, j *job, err error) {
	if !errors.Is(err, store.ErrFull) || s == nil || len(j.Messages) == 0 {
		return
	}
	if seq := s.Projector().Overview().DeletedAt; seq >= j.Messages[0].Seq {
		_, _ = erase.Plan(b.ctx, b.st, j.Session, seq, nil) // the job is tried again
	}
}

// listObjects collects abandoned uploads, and starts to remove the objects of sessions that never got an event. One worker
// does that for all.
func (b *builtin) listObjects() (scanStep, error) {
	if b.owned()[0] == nil {
		return func() (bool, error) { return true, nil }, nil
	}
	cutoff := b.logTime().Add(-b.markerAge())
	lastStored, err := b.st.CollectObjects(b.ctx, min(abandonedUpload, b.markerAge()))
	maps.DeleteFunc(lastStored, func(_ string, at time.Time) bool { return at.After(cutoff) })
	return inSteps(slices.Collect(maps.Keys(lastStored)), func(id string) error {
		_, err := eventlog.Last(b.ctx, b.st, id)
		if errors.Is(err, store.ErrNotFound) {
			_, _, err = b.st.Snapshots.Get(b.ctx, subjects.SessionKey(id))
		}
		if !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return b.st.RemoveObjects(b.ctx, id, cutoff, func(string) (bool, error) { return false, nil })
	}), err
}
