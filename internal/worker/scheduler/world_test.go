package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/subjects"
)

// The kinds of message. Each is how its message starts.
const (
	text     = `{"type":"model.delta"`
	status   = "status"
	lease    = "lease"
	tick     = "tick"
	deletion = "deletion"
)

const (
	leaseTime  = 700 * time.Millisecond
	maxPadding = 600
	everything = "*" // a key of world.failing
)

var errDamaged = errors.New("damaged")

// fold is the simulated projection. Its hash changes if a message is lost, repeated or out of order.
type fold struct {
	seq, hash, deleted uint64
	deadline           time.Time
}

func (f fold) apply(m envelope.Message) fold {
	if m.Seq <= f.seq {
		return f
	}
	f.seq, f.hash = m.Seq, f.hash*1099511628211+m.Seq
	switch {
	case m.Data[0] == lease[0]:
		f.deadline = m.Time.Add(leaseTime)
	case m.Data[0] == deletion[0]:
		f.deleted = m.Seq
	case !m.Time.Before(f.deadline):
		f.deadline = time.Time{}
	}
	return f
}

type head struct {
	fold
	revision int
}

type stored struct {
	envelope.Message
	subject      string
	partition    int
	stray, moved bool
	after        fold // the clean fold of its session through here
}

// world is what the servers hold: a log, and a bucket with compare-and-set.
type world struct {
	now time.Time // on the log's clock
	log subjects.Log
	ids []string

	messages           []stored
	sequences          map[string][]uint64 // of each session's messages
	heads              map[string]head
	summarized, purged map[string]uint64 // through which sequence
	checkpoints        map[int]fleet.Checkpoint

	faulty         bool
	failing        map[string]time.Time // writes fail until then
	damaged, newer map[string]bool
}

func newWorld(log subjects.Log, sessions int) world {
	w := world{
		now: time.Unix(1e9, 0), log: log, sequences: map[string][]uint64{}, heads: map[string]head{},
		summarized: map[string]uint64{}, purged: map[string]uint64{}, checkpoints: map[int]fleet.Checkpoint{},
		failing: map[string]time.Time{}, damaged: map[string]bool{}, newer: map[string]bool{},
	}
	for i := range sessions {
		w.ids = append(w.ids, fmt.Sprint("s", i))
	}
	return w
}

func (w *world) end() uint64 { return uint64(len(w.messages)) }

func (w *world) append(id, kind string, padding int, stray bool) {
	data := make([]byte, len(kind)+padding)
	copy(data, kind)
	m := stored{
		Message: envelope.Message{Session: id, Seq: w.end() + 1, Time: w.now, Data: data},
		subject: w.log.Stored(id), partition: w.log.Partition(id), stray: stray,
	}
	if stray {
		m.subject = strings.TrimSuffix(m.subject, id) + "=73" + id[1:] // "s", escaped for no reason
	} else {
		m.after = w.cleanFold(id, w.end()).apply(m.Message)
		w.sequences[id] = append(w.sequences[id], m.Seq)
	}
	w.messages = append(w.messages, m)
}

func (w *world) cleanFold(id string, through uint64) fold {
	n, _ := slices.BinarySearch(w.sequences[id], through+1)
	if n == 0 {
		return fold{}
	}
	return w.messages[w.sequences[id][n-1]-1].after
}

func (w *world) refuses(id string) bool {
	return w.faulty && (w.now.Before(w.failing[everything]) || w.now.Before(w.failing[id]))
}

// store writes a head by compare-and-set.
func (w *world) store(id string, h *head) bool {
	if h.revision != w.heads[id].revision {
		return false
	}
	require(h.fold == w.cleanFold(id, h.seq), "the head of %s at %d is not a clean fold", id, h.seq)
	require(h.seq >= w.heads[id].seq, "the head of %s went back to %d", id, h.seq)
	h.revision++
	w.heads[id] = *h
	return true
}

// needsWorker reports whether a session's head calls for work even if no message comes.
func (w *world) needsWorker(id string) bool {
	h := w.heads[id]
	return !h.deadline.IsZero() || w.purged[id] < h.deleted || w.summarized[id] < h.seq
}

// checkCheckpoint demands that a worker which knew nothing but this checkpoint would miss nothing.
func (w *world) checkCheckpoint(partition int, c *fleet.Checkpoint) {
	for _, m := range w.messages[:c.Seq] {
		if m.stray && m.partition == partition {
			require(false, "a checkpoint at %d passes the stray message %d", c.Seq, m.Seq)
		}
	}
	for _, id := range w.ids {
		if w.log.Partition(id) != partition || slices.Contains(c.Behind, id) {
			continue
		}
		last := w.cleanFold(id, c.Seq).seq
		require(w.heads[id].seq >= last, "a checkpoint at %d passes the uncommitted message %d of %s", c.Seq, last, id)
		_, due := c.Due[id]
		require(due || w.heads[id].seq > c.Seq || !w.needsWorker(id), "a checkpoint at %d does not list %s as due", c.Seq, id)
	}
}
