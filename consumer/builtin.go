package consumer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/scheduler"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// builtin is the projector of the snapshots. It alone has effects beyond its own bucket: it forwards the inbox, announces
// epochs, appends ticks, moves stray messages and purges.
type builtin struct {
	*workerRun
	// The maintenance loop's queues. What does not fit into the last two is left to the sweep.
	purges   chan purge
	reported chan string // sessions that a reader found damaged
	suspects chan string // sessions that may have orphaned or missing pages
}

func newBuiltin(r *workerRun) *builtin {
	return &builtin{workerRun: r, purges: make(chan purge), reported: make(chan string, 64), suspects: make(chan string, 4096)}
}

// sessionState is a session in memory, and what has come of folding it since its last commit.
type sessionState struct {
	*sessions.Writer
	verdicts verdicts
	events   int // since the last job

	epoch    int64              // as last announced
	announce bool               // a runtime may have to learn that it is fenced, or that the session is free
	claims   []*envelope.Notice // the verdicts that are still to be announced
	suspect  bool               // its pages should be audited after the next commit
}

// stateBytes is what a sessionState costs beyond its fold's own estimate.
const stateBytes = 2 << 10

// maxNotices bounds the verdicts that one commit announces.
const maxNotices = 64

func (s *sessionState) observe(o *projection.Outcome) {
	s.events++
	s.verdicts.count(o.Verdict)
	if o.Notice != nil && o.Event.LoggedAt.IsZero() {
		// Only the latest are kept while a long log is folded. A runtime that still waits for an older one asks again.
		s.claims = append(s.claims[max(len(s.claims)-maxNotices+1, 0):], o.Notice)
	}
	if o.Verdict == projection.Fenced || o.Verdict == projection.Silent && o.Event.Type == envelope.SessionDeleted {
		s.announce = true
	}
}

func (b *builtin) hooks(s *sessionState) sessions.Hooks {
	return sessions.Hooks{
		Observe: s.observe, BeforeCommit: b.checkConnection, Forwarded: func(items int) { b.metrics.forwarded.Add(float64(items)) },
		Offered: func() { s.announce = true },
		Stored: func() {
			if s.Writer != nil { // it is not while a repair runs, and the commit after that announces
				b.announce(s, s.Head().SessionID)
			}
		},
	}
}

func (b *builtin) do(j *job) (result scheduler.Result, err error) {
	s, _ := j.State.(*sessionState)
	switch {
	case j.Kind == scheduler.Purge:
		return result, b.requestPurge(j.Session, j.Deleted)
	case j.Stray != "":
		return result, b.move(j.Stray, j.Messages)
	case j.Kind != scheduler.Repair:
		s, err = b.fold(s, j)
		if err == nil && j.Kind == scheduler.Commit {
			err = b.commit(s, j, &result)
			b.planIfFull(s, j, err)
		}
		if errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, sessions.ErrOutdated) {
			err = errBehind
		}
	case s == nil:
		s, err = b.repair(j)
	default:
		if err = s.Advance(j.owned, nil); err == nil {
			err = b.commit(s, j, &result)
		}
	}
	if err != nil {
		return result, err
	}
	p := s.Projector()
	result.State, result.Bytes, result.Urgent = s, int64(s.Bytes())+stateBytes, s.Urgent()
	result.Streaming = p.Runtime().Status == projection.Running && p.Hydration().Status != projection.Repairing
	result.Events, s.events = s.events, 0
	return result, nil
}

// fold applies a job's new messages, after loading the session if need be.
func (b *builtin) fold(s *sessionState, j *job) (_ *sessionState, err error) {
	if s == nil {
		if s, err = b.load(j); err != nil {
			return nil, err
		}
	}
	s.TrimmedThrough = j.trimmedThrough
	for _, m := range j.Messages[j.Folded:] {
		if err := s.Apply(b.ctx, m); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// load restores a session from its head, and makes sure that the job's messages continue it.
func (b *builtin) load(j *job) (_ *sessionState, err error) {
	s := &sessionState{}
	if s.Writer, err = sessions.Resume(b.ctx, b.st, j.Session, b.hooks(s)); err != nil {
		return nil, err
	}
	b.metrics.restores.Inc()
	var next uint64
	if len(j.Messages) > 0 {
		next = j.Messages[0].Seq
	}
	// The fold may never read the pages, so only an audit would find one missing. A crash may have orphaned some.
	s.suspect = len(s.Head().Pages) > 0 || next > 0 && next <= j.crashedThrough
	at := s.Coverage()
	if next > at.Seq { // otherwise the head's writer may have died before announcing its epoch
		s.epoch = s.Projector().Runtime().Epoch
	}
	if at.Messages > 0 {
		if at.Seq < j.Committed.Seq && at.Time.Before(j.Committed.Time) {
			return nil, errBehind
		}
		return s, b.confirmBucket()
	}
	// A new session has no head, but neither has one whose head or bucket was deleted.
	first, err := eventlog.Next(b.ctx, b.st, j.Session, 0)
	if err == nil && (next == 0 || first.Seq < next) {
		return nil, errBehind
	}
	if next > j.trimmedThrough && (errors.Is(err, store.ErrNotFound) || first.Seq > next) { // the job's messages were erased
		return nil, errBehind
	}
	return s, ignore(err, store.ErrNotFound)
}

// repair folds the log into a session's snapshot, or into a new one if that is damaged or outdated.
func (b *builtin) repair(j *job) (_ *sessionState, err error) {
	s := &sessionState{suspect: true}
	if s.Writer, err = sessions.Repair(j.owned, b.st, j.Session, j.Damage, j.trimmedThrough, b.hooks(s)); err != nil {
		return nil, err
	}
	b.metrics.restores.Inc()
	if s.Rebuilt != nil {
		b.log.Info("rebuilt a session from the log", "session", j.Session, "cause", s.Rebuilt)
		b.metrics.rebuilds.Inc()
		s.verdicts, s.events = verdicts{}, 0 // they were counted when they were new
	}
	b.metrics.committed(&s.verdicts, nil, b.logTime())
	return s, nil
}

// commit stores a session, does what follows from that, and describes the stored state in result.
func (b *builtin) commit(s *sessionState, j *job, result *scheduler.Result) error {
	dirty := s.Dirty()
	if err := s.Commit(b.ctx); err != nil {
		return err
	}
	if dirty {
		b.health.wrote()
		b.metrics.committed(&s.verdicts, j.Messages, b.logTime())
	}
	p := s.Projector()
	b.announce(s, j.Session) // if no head was written
	if s.suspect || j.Retry {
		offer(b.suspects, j.Session)
		s.suspect = false
	}
	result.Position, result.Deadline = s.Coverage().Last(), p.Deadline()
	result.RevisitAt, result.Deleted = s.SummaryDue(), p.Overview().DeletedAt
	if result.Deadline.IsZero() || result.Deadline.After(j.TickThrough) {
		return nil
	}
	tick := envelope.Event{Type: envelope.ClockTick, EventID: "tick:" + rand.Text()}
	if _, err := b.st.Append(b.ctx, j.Session, tick.EventID, tick.AppendJSON(nil)); err != nil {
		return err
	}
	b.metrics.ticks.Inc()
	result.Ticked = true
	return nil
}

// announce tells a session's runtimes what a commit has stored. If a notice is lost, the next fenced event or repeated
// claim brings another.
func (b *builtin) announce(s *sessionState, session string) {
	notices := s.claims
	if runtime := s.Projector().Runtime(); s.announce || runtime.Epoch != s.epoch {
		notices = append(notices, &envelope.Notice{Epoch: runtime.Epoch, EpochLabel: runtime.EpochLabel, Seq: s.Coverage().Seq})
		s.epoch = runtime.Epoch
	}
	for _, notice := range notices {
		_ = b.conn.Publish(b.st.NS.Epoch(session), jsonx.Must(notice))
	}
	s.claims, s.announce = nil, false
}

// move takes messages that were published under another spelling of their session's id, and so may be in another
// partition, to the session's own subject.
func (b *builtin) move(subject string, messages []envelope.Message) error {
	for _, m := range messages {
		// If it is gone, another owner has moved it, perhaps so long ago that the server has forgotten the message id.
		if _, err := eventlog.At(b.ctx, b.st, m.Seq); errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		if _, err := b.st.Append(b.ctx, m.Session, fmt.Sprint("moved ", m.Seq, " ", m.Time.Format(time.RFC3339Nano)), m.Data); err != nil {
			return err
		}
		if err := eventlog.Purge(b.ctx, b.st, subject, m.Seq+1); err != nil {
			return err
		}
	}
	return nil
}
