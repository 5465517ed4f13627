package snapshot

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// markEvents is how often a copy of the head is kept as a mark, from which a replay can start to fold.
	markEvents = 4096
	// spillBytes is how much of the log a refold takes in between two saves.
	spillBytes = 1 << 20
)

// writer gathers the pages of one save.
type writer struct {
	nonce   string
	written int64
	keys    []string
	values  [][]byte
}

// newPage gives data an id and queues it. The id says what the page builds on: the revision of a head, or for a refold
// the generation that it will begin. That is how Collect knows when no head can come to name it.
func (s *Session) newPage(data []byte, ref PageRef) PageRef {
	if s.nonce == "" {
		s.nonce = strconv.FormatUint(1<<42|rand.Uint64()>>22, 36) // always nine digits, so the count after it is unambiguous
	}
	base := strconv.FormatUint(s.revision, 36)
	if s.refolding {
		base = "G" + strconv.FormatInt(s.head.Generation, 36)
	}
	s.written++
	ref.ID, ref.Bytes = base+"-"+s.nonce+strconv.FormatInt(s.written, 36), len(data)
	if len(data) > pieceBytes {
		ref.Pieces = (len(data) + pieceBytes - 1) / pieceBytes
	}
	for _, id := range ref.ids() {
		s.keys = append(s.keys, subjects.PageKey(s.id, id))
	}
	s.values = slices.AppendSeq(s.values, slices.Chunk(data, pieceBytes))
	return ref
}

// push adds a page to a list of refs, and folds any full run of one level into a page of the next.
func (s *Session) push(refs []PageRef, data []byte, rev int64) []PageRef {
	ref := PageRef{Last: 1, Rev: rev}
	if len(refs) > 0 {
		ref.Last += refs[len(refs)-1].Last
	}
	refs = append(slices.Clip(refs), s.newPage(data, ref))
	for n := len(refs); n >= fanout && refs[n-fanout].Level == refs[n-1].Level; n = len(refs) {
		run := refs[n-fanout:]
		list := PageRef{Level: run[0].Level + 1, Last: run[fanout-1].Last}
		for _, r := range run {
			list.Rev = max(list.Rev, r.Rev)
		}
		refs = append(refs[:n-fanout], s.newPage(jsonx.Must(&Page{Pages: run}), list))
	}
	return refs
}

// headBuffers spare a commit the garbage of a whole head.
var headBuffers = sync.Pool{New: func() any { return new([MaxHeadBytes]byte) }}

// save writes the pages that the fold has ready, and appends the head that names them to dst.
func (s *Session) save(ctx context.Context, dst []byte) ([]byte, error) {
	s.ctx = ctx
	if err := s.projector.Err(); err != nil {
		return nil, damaged(err)
	}
	buffer := headBuffers.Get().(*[MaxHeadBytes]byte)
	saved := s.projector.Save(buffer[:])
	h := &s.head
	for _, page := range saved.Pages {
		h.Pages = s.push(h.Pages, page.Data, page.Rev)
	}
	if saved.Index != nil {
		h.Index = s.push(h.Index, saved.Index, 0)
	}
	h.Head = s.Head()
	h.Complete, h.UpdatedAt = saved.Complete, time.Now().UTC()
	marked := int64(0)
	if len(h.Marks) > 0 {
		marked = h.Marks[len(h.Marks)-1].Rev
	}
	if count := s.Cursor().Count; count >= marked+markEvents {
		mark := *h
		mark.Marks = nil
		h.Marks = s.push(h.Marks, mark.append(nil, &saved), count)
	}
	dst = h.append(dst, &saved)
	headBuffers.Put(buffer)
	keys, values := s.keys, s.values
	s.keys, s.values, s.unsaved = nil, nil, 0
	err := inParallelDo(ctx, len(keys), func(ctx context.Context, i int) error { return s.st.Snapshots.Put(ctx, keys[i], values[i]) })
	return dst, err
}

// Spill writes pages without a head, which bounds the memory of a long fold. The next Commit or Replace names them.
func (s *Session) Spill(ctx context.Context) error {
	_, err := s.save(ctx, nil)
	return err
}

// Commit writes the pages before the head, so that no head ever names a page that is not there. The head is written by
// compare-and-set, and store.ErrConflict says that someone else was first. The summary follows if it is due.
func (s *Session) Commit(ctx context.Context) error {
	if s.dirty {
		buffer := headBuffers.Get().(*[MaxHeadBytes]byte)
		defer headBuffers.Put(buffer)
		head, err := s.save(ctx, buffer[:0])
		if err != nil {
			return err
		}
		if err := s.writeHead(ctx, head); err != nil {
			return err
		}
	}
	if due := s.SummaryDue(); due.IsZero() || time.Now().Before(due) {
		return nil
	}
	return s.Summarize(ctx)
}

func (s *Session) writeHead(ctx context.Context, head []byte) error {
	revision, err := s.st.Snapshots.Update(ctx, subjects.SessionKey(s.id), head, s.revision)
	if err != nil {
		return err
	}
	s.revision, s.stored, s.dirty, s.refolding, s.committed = revision, true, false, false, s.attention()
	s.noteSummary()
	return nil
}
