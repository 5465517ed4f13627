package consumer

import (
	"errors"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/internal/worker/scheduler"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// definition is a user's projection or handler, whatever the type of its state.
type definition struct {
	id         subjects.Projection
	newReducer func() projections.Reducer
	stateless  bool
}

// custom is the projector of a user's projection or handler. It writes only to its own bucket.
type custom struct {
	*workerRun
	source projections.Source
}

func newCustom(r *workerRun) *custom {
	return &custom{r, projections.Source{
		Store: r.st, Bucket: r.bucket, NewReducer: r.definition.newReducer, Stateless: r.definition.stateless,
		FetchSlots: make(chan struct{}, 4), BeforeCommit: r.checkConnection,
	}}
}

func (c *custom) do(j *job) (result scheduler.Result, err error) {
	s, _ := j.State.(*projections.Session)
	switch {
	case j.Stray != "": // the built-in worker moves these messages to the session's own subject
		return result, nil
	case j.Kind == scheduler.Repair:
		if s, err = c.catchUp(s, j, false); errors.Is(err, snapshot.ErrDamaged) {
			s, err = c.catchUp(nil, j, true)
		}
	default:
		if s, err = c.fold(s, j); errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, eventlog.ErrRemoved) {
			err = errBehind
		}
	}
	if err != nil {
		return result, err
	}
	if j.Kind != scheduler.Fold && s.Dirty() {
		if err := s.Commit(c.ctx); err != nil {
			return result, err
		}
		c.health.wrote()
		c.metrics.committed(new(verdicts), j.Messages, c.logTime())
	}
	// Whatever is not text is folded as soon as it comes, so a handler does not wait for the commit interval.
	result = scheduler.Result{State: s, Bytes: int64(s.Bytes()) + stateBytes, Events: s.Applied, Streaming: true, Position: s.Coverage().Last()}
	c.metrics.delivered.Add(float64(s.Applied))
	s.Applied = 0
	return result, nil
}

// fold applies a job's new messages, after loading the session if need be.
func (c *custom) fold(s *projections.Session, j *job) (_ *projections.Session, err error) {
	if s == nil {
		if s, err = c.load(j); err != nil {
			return nil, err
		}
	}
	s.TrimmedThrough, s.Spare = j.trimmedThrough, c.spareBytes()
	for _, m := range j.Messages[j.Folded:] {
		if err := s.Apply(j.owned, m); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// spareBytes shares out about a third of the memory among the sessions, whose rows take five times their encoded size.
func (c *custom) spareBytes() int {
	var sessions int
	c.update(func(self *fleet.Heartbeat) { sessions = self.Sessions })
	return int(min(c.config.MemoryBytes/15/int64(max(sessions, 64)), 1<<20))
}

// load opens a session, and makes sure that the job's messages continue it.
func (c *custom) load(j *job) (*projections.Session, error) {
	s, err := c.source.Open(j.owned, j.Session, false)
	if err != nil {
		return nil, err
	}
	c.metrics.restores.Inc()
	switch at := s.Coverage(); {
	case s.Dirty() || len(j.Messages) == 0: // it had stopped, or the log has a gap
		return nil, errBehind
	case at.Messages == 0 && at.Seq+1 < j.Messages[0].Seq:
		return nil, errBehind
	case at.Messages == 0:
		return s, nil
	case at.Seq < j.Committed.Seq && at.Time.Before(j.Committed.Time):
		return nil, errBehind
	}
	return s, c.confirmBucket()
}

// catchUp applies the rest of a session's log.
func (c *custom) catchUp(s *projections.Session, j *job, fromLog bool) (_ *projections.Session, err error) {
	if s == nil {
		if s, err = c.source.Open(j.owned, j.Session, fromLog); err != nil {
			return nil, err
		}
		c.metrics.restores.Inc()
	}
	s.TrimmedThrough, s.Spare = j.trimmedThrough, c.spareBytes()
	return s, s.Advance(j.owned)
}

// runMaintenance keeps the projection listed, in case it was dropped just as this worker started. Deletions reach only
// the projections in the list.
func (c *custom) runMaintenance() error {
	for retry.Sleep(c.ctx, 5*time.Second) == nil {
		_ = projections.Register(c.ctx, c.st, c.definition.id) // the monitor reports an outage, and the next round is the retry
	}
	return c.ctx.Err()
}
