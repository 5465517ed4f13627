package ops

import (
	"context"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// lane folds a share of a scan's sessions, which it knows by their stored subjects. One goroutine owns it during a pass.
type lane struct {
	*scan
	budget, bytes int

	jobs    map[string]*job
	order   []string          // of jobs, oldest first; it may also name some that have ended
	waiting map[string]uint64 // for the next pass, with the sequence of their first message
	done    map[string]bool
}

// worthSpilling is how much a job must have grown before a lane that is short of memory has it write pages.
const worthSpilling = 64 << 10

func (l *lane) run(ctx context.Context, batches <-chan []store.Record) error {
	l.waiting, l.order = map[string]uint64{}, nil
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case batch, more := <-batches:
			for i := range batch {
				if err := l.take(ctx, &batch[i]); err != nil {
					return err
				}
			}
			if more {
				continue
			}
			for subject := range l.jobs {
				if err := l.end(ctx, subject, nil); err != nil {
					return err
				}
			}
			return nil
		}
	}
}

func (l *lane) take(ctx context.Context, r *store.Record) (err error) {
	j := l.jobs[r.Subject]
	if j == nil {
		if j, err = l.admit(ctx, r); j == nil {
			return err
		}
	}
	if r.Seq > j.through {
		return l.end(ctx, r.Subject, nil)
	}
	err = j.Apply(ctx, envelope.Message{Seq: r.Seq, Time: r.Time, Data: r.Data})
	if err == nil && j.spill != nil && l.bytes > l.budget/2 && j.Bytes() > j.spilledBytes+worthSpilling {
		err = j.spill(ctx)
		j.spilledBytes = j.Bytes()
	}
	if err != nil || r.Seq == j.through {
		return l.end(ctx, r.Subject, err)
	}
	now := j.Bytes()
	l.bytes, j.bytes = l.bytes+now-j.bytes, now
	l.evict()
	return nil
}

// admit starts a job at a session's first message, if there is room.
func (l *lane) admit(ctx context.Context, r *store.Record) (*job, error) {
	if l.done[r.Subject] || l.waiting[r.Subject] != 0 {
		return nil, nil
	}
	// A message whose subject spells the session's id in another way is skipped. A worker republishes it on the right subject.
	_, id, canonical, invalid := l.st.Log.ParseStored(r.Subject)
	if invalid != nil || !canonical {
		return nil, nil
	}
	if l.bytes > l.budget*3/4 { // the rest is for the jobs to grow into
		l.waiting[r.Subject] = r.Seq
		return nil, nil
	}
	j, err := l.open(ctx, id)
	if err != nil {
		l.done[r.Subject] = true
		return nil, l.finishJob(ctx, id, nil, err, 0)
	}
	j.id, j.first = id, r.Seq
	l.jobs[r.Subject] = j
	if len(l.order) > 2*len(l.jobs) {
		l.order = slices.DeleteFunc(l.order, func(subject string) bool { return l.jobs[subject] == nil })
	}
	l.order = append(l.order, r.Subject)
	return j, nil
}

// evict puts off the newest jobs until the rest fit. The oldest always stays, so every pass finishes something.
func (l *lane) evict() {
	for l.bytes > l.budget && len(l.jobs) > 1 {
		subject := l.order[len(l.order)-1]
		l.order = l.order[:len(l.order)-1]
		if j := l.jobs[subject]; j != nil {
			delete(l.jobs, subject)
			l.bytes -= j.bytes
			l.waiting[subject] = j.first
		}
	}
}

func (l *lane) end(ctx context.Context, subject string, err error) error {
	j := l.jobs[subject]
	delete(l.jobs, subject)
	l.bytes -= j.bytes
	l.done[subject] = true
	return l.finishJob(ctx, j.id, j, err, 0)
}
