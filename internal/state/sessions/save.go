package sessions

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// earlierHeadEvents is how often a copy of the head is kept, from which a replay can start to fold.
const earlierHeadEvents = 4096

// pendingPages gathers the pages of one save.
type pendingPages struct {
	nonce   string
	counter int64
	keys    []string
	values  [][]byte
}

// newPage gives data an id and queues it. The id says what the page builds on: the revision of a head, or for a rebuild
// the generation that it will begin. That is how Collect knows when no head can come to name it.
func (w *Writer) newPage(data []byte, ref snapshot.PageRef) snapshot.PageRef {
	p := &w.pages
	if p.nonce == "" {
		p.nonce = strconv.FormatUint(1<<42|rand.Uint64()>>22, 36) // always nine digits, so the count after it is unambiguous
	}
	base := strconv.FormatUint(w.revision, 36)
	if w.rebuild != nil {
		base = "G" + strconv.FormatInt(w.head.Generation, 36)
	}
	p.counter++
	ref.ID, ref.Bytes = base+"-"+p.nonce+strconv.FormatInt(p.counter, 36), len(data)
	if len(data) > pieceBytes {
		ref.Pieces = (len(data) + pieceBytes - 1) / pieceBytes
	}
	for _, id := range pieceIDs(ref) {
		p.keys = append(p.keys, subjects.PageKey(w.id, id))
	}
	p.values = slices.AppendSeq(p.values, slices.Chunk(data, pieceBytes))
	return ref
}

// lastRef returns the newest of refs, or the zero ref.
func lastRef(refs []snapshot.PageRef) (ref snapshot.PageRef) {
	if len(refs) > 0 {
		ref = refs[len(refs)-1]
	}
	return ref
}

// push adds a page to a list of refs, and replaces any full run of one level by a list page of the next.
func (w *Writer) push(refs []snapshot.PageRef, data []byte, rev int64) []snapshot.PageRef {
	refs = append(slices.Clip(refs), w.newPage(data, snapshot.PageRef{Last: lastRef(refs).Last + 1, Rev: rev}))
	for n := len(refs); n >= fanout && refs[n-fanout].Level == refs[n-1].Level; n = len(refs) {
		run := refs[n-fanout:]
		list := snapshot.PageRef{Level: run[0].Level + 1, Last: run[fanout-1].Last}
		for _, r := range run {
			list.Rev = max(list.Rev, r.Rev)
		}
		refs = append(refs[:n-fanout], w.newPage(jsonx.Must(&snapshot.Page{Pages: run}), list))
	}
	return refs
}

// headBuffers spare a commit the garbage of a whole head.
var headBuffers = sync.Pool{New: func() any { return new([snapshot.MaxHeadBytes]byte) }}

// save writes the pages that the projector has ready, and appends the head that names them to dst.
func (w *Writer) save(ctx context.Context, dst []byte) ([]byte, error) {
	w.ctx = ctx
	if err := w.projector.Err(); err != nil {
		return nil, damaged(err)
	}
	buffer := headBuffers.Get().(*[snapshot.MaxHeadBytes]byte)
	saved := w.projector.Save(buffer[:])
	h := &w.head
	for _, page := range saved.Pages {
		h.Pages = w.push(h.Pages, page.Data, page.Rev)
	}
	if saved.Index != nil {
		h.Index = w.push(h.Index, saved.Index, 0)
	}
	h.Head = w.Head()
	h.Complete, h.UpdatedAt = saved.Complete, time.Now().UTC()
	if count := w.Cursor().Count; count >= lastRef(h.Earlier).Rev+earlierHeadEvents {
		earlier := *h
		earlier.Earlier = nil
		h.Earlier = w.push(h.Earlier, earlier.append(nil, &saved), count)
	}
	dst = h.append(dst, &saved)
	headBuffers.Put(buffer)
	keys, values := w.pages.keys, w.pages.values
	w.pages.keys, w.pages.values, w.unsavedBytes = nil, nil, 0
	return dst, parallel(ctx, len(keys), func(ctx context.Context, i int) error { return w.st.Snapshots.Put(ctx, keys[i], values[i]) })
}
