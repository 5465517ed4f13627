package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// DefaultMemoryBytes is the default of Options.MemoryBytes.
const DefaultMemoryBytes = 256 << 20

// Options say what Rebuild or Verify works on.
type Options struct {
	Session string // empty for all
	// MemoryBytes bounds the sessions that are folded at once. Those that do not fit wait for another pass over the log.
	MemoryBytes int64
	// Progress, if set, is told how many of a pass's log sequences have been read. Passes count from 1.
	Progress func(pass int, read, total uint64)
}

// Report is the result of Rebuild or Verify.
type Report struct {
	Sessions int              `json:"sessions"` // including those that have a problem
	Messages uint64           `json:"messages"` // read from the log, in all passes
	Passes   int              `json:"passes"`
	Problems []sessionProblem `json:"problems"` // by session
	// Outdated counts the undamaged snapshots that Verify could not compare, because an older projector wrote them.
	Outdated int `json:"outdated,omitzero"`
}

// sessionProblem is what is wrong with one session.
type sessionProblem struct {
	SessionID string   `json:"sessionId"`
	Details   []string `json:"details"`
	// Rebuild says that a rebuild would repair it.
	Rebuild bool `json:"rebuild"`
}

// scan folds every session from one read of the log, since reading them one by one would read most of the log's blocks
// once for each. The sessions are spread over lanes, so that one's round trips do not hold up the others.
type scan struct {
	Options
	st   *store.Store
	open func(ctx context.Context, id string) (*job, error)

	mu     sync.Mutex
	report Report
}

const lanes = 64

// job is the work on one session.
type job struct {
	fold
	through uint64                      // the last log sequence that it wants
	spill   func(context.Context) error // frees memory; nil if the job may not write
	// finish is called once the session is folded that far, or as far as the log goes. It returns what is wrong, if anything.
	finish func(context.Context) (*sessionProblem, error)

	id                  string
	first               uint64 // the sequence of its first message
	bytes, spilledBytes int    // its size now, and after its lane last had it spill
}

// fold is a sessions.Check or a sessions.Writer.
type fold interface {
	Apply(context.Context, envelope.Message) error
	Advance(context.Context, func(envelope.Message) bool) error
	Head() snapshot.Head
	Bytes() int
}

func (s *scan) run(ctx context.Context) (*Report, error) {
	if s.Progress == nil {
		s.Progress = func(int, uint64, uint64) {}
	}
	var err error
	if s.Session != "" {
		err = s.one(ctx)
	} else {
		err = s.all(ctx)
	}
	slices.SortFunc(s.report.Problems, func(a, b sessionProblem) int { return strings.Compare(a.SessionID, b.SessionID) })
	return &s.report, err
}

func (s *scan) one(ctx context.Context) error {
	if err := exists(ctx, s.st, s.Session); err != nil {
		return err
	}
	s.report.Passes = 1
	var first uint64
	return s.foldOne(ctx, s.Session, 0, func(seq, through uint64) {
		first = cmp.Or(first, seq)
		s.report.Messages++
		s.Progress(1, seq-first+1, through-first+1)
	})
}

// foldOne does one session's job, reading only that session's messages.
func (s *scan) foldOne(ctx context.Context, id string, attempt int, progress func(seq, through uint64)) error {
	j, err := s.open(ctx, id)
	if err == nil {
		err = j.Advance(ctx, func(m envelope.Message) bool {
			if m.Seq <= j.through {
				progress(m.Seq, j.through)
			}
			return m.Seq <= j.through
		})
	}
	return s.finishJob(ctx, id, j, err, attempt)
}

// finishJob finishes a job unless it has failed, and records the result. It returns only errors that concern every session.
func (s *scan) finishJob(ctx context.Context, id string, j *job, err error, attempt int) error {
	var problem *sessionProblem
	if err == nil {
		problem, err = j.finish(ctx)
	}
	overtaken := errors.Is(err, store.ErrConflict) || errors.Is(err, eventlog.ErrRemoved) // by a deletion or another rebuild
	switch {
	case overtaken && attempt < 3:
		return s.foldOne(ctx, id, attempt+1, func(uint64, uint64) {})
	case overtaken, errors.Is(err, snapshot.ErrNewer), errors.Is(err, snapshot.ErrDamaged):
		problem = &sessionProblem{Details: []string{err.Error()}}
	case errors.Is(err, snapshot.ErrTrimmed):
		problem = &sessionProblem{Details: []string{err.Error() + ", so the snapshot is left as it is"}}
	case errors.Is(err, sessions.ErrOutdated):
	case err != nil:
		return err
	case problem == nil && j.Head().Deleted:
		return nil // a deleted session's marker is checked too, but not counted
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, sessions.ErrOutdated) {
		s.report.Outdated++
	}
	if s.report.Sessions++; problem != nil {
		problem.SessionID = id
		s.report.Problems = append(s.report.Problems, *problem)
	}
	return nil
}

func (s *scan) all(ctx context.Context) error {
	// The heads come first, so that each has its messages within the scan, if the log still holds any.
	heads, err := s.st.Snapshots.Keys(ctx, subjects.AllSessionKeys)
	if err != nil {
		return err
	}
	info, err := eventlog.Info(ctx, s.st)
	if err != nil {
		return err
	}
	var all [lanes]*lane
	for i := range all {
		all[i] = &lane{scan: s, budget: int(cmp.Or(s.MemoryBytes, DefaultMemoryBytes) / lanes), jobs: map[string]*job{}, done: map[string]bool{}}
	}
	for from := info.State.FirstSeq; from != 0 && from <= info.State.LastSeq; {
		s.report.Passes++
		if err := s.pass(ctx, &all, from, info.State.LastSeq); err != nil {
			return err
		}
		from = 0
		for _, l := range all {
			for _, first := range l.waiting {
				from = min(cmp.Or(from, first), first)
			}
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(lanes)
	for _, key := range heads {
		id := subjects.SessionOfKey(key)
		if subject := s.st.Log.Stored(id); !all[laneOf(subject)].done[subject] {
			g.Go(func() error { return s.foldOne(ctx, id, 0, func(uint64, uint64) {}) })
		}
	}
	return g.Wait()
}

func laneOf(subject string) uint64 { return xxh3.HashString(subject) % lanes }

// pass reads the log from one sequence through another, and hands it to the lanes in small batches.
func (s *scan) pass(ctx context.Context, all *[lanes]*lane, from, through uint64) error {
	const batchMessages, batchBytes = 128, 64 << 10
	g, ctx := errgroup.WithContext(ctx)
	var queues [lanes]struct {
		out   chan []store.Record
		batch []store.Record
		bytes int
	}
	for i, l := range all {
		queues[i].out = make(chan []store.Record, 4)
		g.Go(func() error { return l.run(ctx, queues[i].out) })
	}
	send := func(i uint64) error {
		q := &queues[i]
		select {
		case q.out <- q.batch:
			q.batch, q.bytes = make([]store.Record, 0, batchMessages), 0
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	g.Go(func() error {
		err := eventlog.Scan(ctx, s.st, nil, store.Reader{StreamID: s.st.LogID, After: envelope.Position{Seq: from - 1}, Handle: func(r *store.Record) error {
			if r.Seq > through {
				return store.Stop
			}
			s.report.Messages++
			i := laneOf(r.Subject)
			q := &queues[i]
			if q.batch, q.bytes = append(q.batch, *r), q.bytes+len(r.Data); len(q.batch) < batchMessages && q.bytes < batchBytes {
				return nil
			}
			s.Progress(s.report.Passes, r.Seq-from+1, through-from+1)
			return send(i)
		}})
		if err != nil {
			return err
		}
		for i := range queues {
			if err := send(uint64(i)); err != nil {
				return err
			}
			close(queues[i].out)
		}
		return nil
	})
	err := g.Wait()
	if err == nil {
		s.Progress(s.report.Passes, through-from+1, through-from+1)
	}
	return err
}
