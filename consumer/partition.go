package consumer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// partition is one owned partition.
type partition struct {
	number int
	// read is how far it had come when the reader last started. The reader may start earlier, for another's sake.
	read     position
	released bool
	ctx      context.Context // ends on release
	cancel   context.CancelFunc

	trimmed *fleet.Trimmed
	survey  bool
	// The last owner may have died while committing any message through here.
	crashedBefore uint64

	// The checkpoint as last read or written. Only acquire and writeCheckpoints use these.
	stored   fleet.Checkpoint
	revision uint64
}

// mayHaveOrphans says whether a session that was restored for the message at seq may have pages that no head names.
func (p *partition) mayHaveOrphans(seq uint64) bool { return seq > 0 && seq <= p.crashedBefore }

func (t *term) owned() []*partition {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.partitions), func(p *partition) bool { return p == nil })
}

// acquire reads the checkpoints of the partitions in share that are not the worker's yet.
func (t *term) acquire(ctx context.Context, share []int) ([]*partition, error) {
	var gained []*partition
	for _, number := range share {
		if t.partitions[number] == nil { // only this goroutine writes it
			gained = append(gained, &partition{number: number})
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(32)
	var reported sync.Once
	for _, p := range gained {
		g.Go(func() (err error) {
			if p.stored, p.revision, err = fleet.ReadCheckpoint(ctx, t.st, p.number); err != nil {
				return err
			}
			trouble, err := t.resume(ctx, p)
			if trouble != "" {
				reported.Do(func() {
					t.metrics.rewinds.Inc()
					t.log.Error(trouble+"; the snapshots keep what they hold, and new events are applied", "checkpoint", p.stored.Seq)
				})
			}
			return err
		})
	}
	return gained, g.Wait()
}

// resume works out from a partition's checkpoint where to go on, and says what is wrong with the log, if anything is.
func (t *term) resume(ctx context.Context, p *partition) (trouble string, err error) {
	if p.stored.Bucket != t.st.Snapshots.ID { // none, or written late by a worker of the bucket before this one
		p.stored = fleet.Checkpoint{}
		return "", nil
	}
	c := p.stored
	p.survey = c.Survey || c.Summaries != t.st.Sessions.ID
	if c.Log != t.st.LogID {
		return "the log was recreated", nil
	}
	stream := t.st.Log.Stream(p.number)
	at, log, err := eventlog.Locate(ctx, t.st, "", envelope.Position{Seq: c.Seq})
	if ignore(err, store.ErrRewound) != nil {
		return "", err
	}
	if !c.Clean {
		p.crashedBefore = log.State.LastSeq
	}
	p.read, p.trimmed = position{c.Seq, c.Time}, c.Trimmed
	if err == nil && !at.Time.After(c.Time) {
		return "", nil
	}
	// What is older than the checkpoint survived, and was read. What is newer was written after the loss.
	next, err := t.st.Get(ctx, stream, store.Query{Since: c.Time.Add(time.Nanosecond), Next: ">"})
	if errors.Is(err, store.ErrNotFound) {
		next.Seq, err = log.State.LastSeq+1, nil
	}
	p.read.seq = min(c.Seq, next.Seq-1)
	return "the log lost its newest messages", err
}

// swap makes share the worker's partitions. No reader may be running.
//
// What it holds of a partition that it loses is dropped, not committed: the new owner is reading those messages already.
func (t *term) swap(share []int, gained []*partition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for number, p := range t.partitions {
		switch {
		case p == nil:
		case slices.Contains(share, number):
			p.read = later(p.read, t.reader.at)
		default:
			p.released, t.partitions[number] = true, nil
			p.cancel()
		}
	}
	t.reader, t.pace.share = readerState{logEnd: t.reader.logEnd}, float64(len(share))/float64(len(t.partitions))
	for subject, s := range t.slots {
		if s.partition.released {
			delete(t.slots, subject)
			t.place(s)
		}
	}
	for _, p := range gained {
		p.ctx, p.cancel = context.WithCancel(t.ctx)
		t.partitions[p.number] = p
		t.inherit(p)
	}
}

// inherit takes over the sessions that a checkpoint lists.
func (t *term) inherit(p *partition) {
	for id, due := range p.stored.Due {
		if s := t.slotFor(id); s != nil {
			t.setDeadline(s, time.UnixMilli(due))
		}
	}
	for _, id := range p.stored.Behind {
		if s := t.slotFor(id); s != nil {
			t.setAside(s)
			t.place(s)
		}
	}
	if p.survey {
		signal(t.surveys)
	}
}
