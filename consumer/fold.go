package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// errBehind means that a session's head does not reach up to the messages in hand.
var errBehind = errors.New("the snapshot is behind the reader")

// folding is a session in memory, and what its fold has brought about since the last commit.
type folding struct {
	*sessions.Writer
	id string

	announce bool // a runtime may have to learn that it is fenced
	epoch    int64
	verdicts verdicts
	events   int // for the pace

	// inDoubt means that the head was written by someone who may have died before doing what follows a commit.
	inDoubt    bool
	restoredAt uint64 // the first message in hand when it was restored
	paged      bool   // it was restored from a head that names pages, which the fold may never read
	wrote      bool
}

// open starts a folding with sessions.Resume or sessions.Repair.
func (t *term) open(id string, with func(sessions.Hooks) (*sessions.Writer, error)) (f *folding, err error) {
	f = &folding{id: id}
	f.Writer, err = with(sessions.Hooks{
		Observe: f.observe, BeforeCommit: t.intact, Forwarded: func(items int) { t.metrics.forwarded.Add(float64(items)) },
	})
	if err != nil {
		return nil, err
	}
	f.epoch = f.Projector().Runtime().Epoch
	t.metrics.restores.Inc()
	return f, nil
}

func (f *folding) observe(o *projection.Outcome) {
	f.events++
	f.verdicts.count(o.Verdict)
	if o.Verdict == projection.Fenced || o.Verdict == projection.Silent && o.Event.Type == envelope.SessionDeleted {
		f.announce = true
	}
}

func (j *job) trimmedThrough() uint64 {
	if j.trimmed == nil {
		return 0
	}
	return j.trimmed.Through
}

// fold applies a job's new mail, after restoring the session if need be.
func (t *term) fold(j *job) (err error) {
	if j.state == nil {
		if j.state, err = t.restore(j); err != nil {
			return err
		}
	}
	j.state.TrimmedThrough = j.trimmedThrough()
	for _, m := range j.mail[j.folded:] {
		if err := j.state.Apply(t.ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// restore loads a session, and makes sure that the mail continues it.
func (t *term) restore(j *job) (*folding, error) {
	f, err := t.open(j.id, func(h sessions.Hooks) (*sessions.Writer, error) { return sessions.Resume(t.ctx, t.st, j.id, h) })
	if err != nil {
		return nil, err
	}
	var next uint64
	if len(j.mail) > 0 {
		next = j.mail[0].Seq
	}
	f.restoredAt, f.paged = next, len(f.Head().Pages) > 0
	if at := f.Coverage(); at.Messages > 0 {
		if at.Seq < j.committed.seq && at.Time.Before(j.committed.time) {
			return nil, errBehind
		}
		f.inDoubt = next <= at.Seq
		return f, t.confirmBucket()
	}
	// No head is what a new session has, but also one whose head or bucket was deleted.
	first, err := eventlog.Next(t.ctx, t.st, j.id, 0)
	if errors.Is(err, store.ErrNotFound) {
		return f, nil
	}
	if err == nil && (next == 0 || first.Seq < next) {
		err = errBehind
	}
	return f, err
}

// commit stores a state.
func (t *term) commit(ctx context.Context, f *folding, mail []envelope.Message) error {
	dirty := f.Dirty()
	if err := f.Commit(ctx); err != nil {
		return err
	}
	if dirty {
		f.wrote = true
		t.metrics.committed(&f.verdicts, mail, t.now())
	}
	if runtime := f.Projector().Runtime(); f.announce || runtime.Epoch != f.epoch || f.inDoubt && runtime.Epoch > 0 {
		notice := epochNotice{Epoch: runtime.Epoch, EpochLabel: runtime.EpochLabel, Seq: f.Coverage().Seq}
		_ = t.conn.Publish(t.st.NS.Epoch(f.id), jsonx.Must(notice)) // if it is lost, the next fenced event brings another
		f.epoch = runtime.Epoch
	}
	f.announce, f.inDoubt = false, false
	return nil
}

// epochNotice tells a session's runtimes which epoch was current at a place in the log.
type epochNotice struct {
	Epoch      int64          `json:"epoch"`
	EpochLabel envelope.Epoch `json:"epochLabel"`
	Seq        uint64         `json:"seq"`
}

// move takes messages that were published under another spelling of their session's id, and so may be in another
// partition, to the session's own subject.
func (t *term) move(subject string, mail []envelope.Message) error {
	for _, m := range mail {
		// If it is gone, another owner has moved it, perhaps so long ago that the server has forgotten the message id.
		if _, err := eventlog.At(t.ctx, t.st, m.Seq); errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		if _, err := t.st.Append(t.ctx, m.Session, fmt.Sprint("moved ", m.Seq, " ", m.Time.Format(time.RFC3339Nano)), m.Data); err != nil {
			return err
		}
		if err := eventlog.Purge(t.ctx, t.st, subject, m.Seq+1); err != nil {
			return err
		}
	}
	return nil
}
