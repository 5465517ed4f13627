package sessions

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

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
	for i, id := range pieceIDs(ref) {
		w.queuePage(id, data[i*pieceBytes:min((i+1)*pieceBytes, len(data))])
	}
	return ref
}

func (w *Writer) queuePage(id string, data []byte) {
	w.pages.keys, w.pages.values = append(w.pages.keys, subjects.PageKey(w.id, id)), append(w.pages.values, data)
}

// storePages writes the pages that are queued.
func (w *Writer) storePages(ctx context.Context) error {
	keys, values := w.pages.keys, w.pages.values
	w.pages.keys, w.pages.values = nil, nil
	return parallel(ctx, len(keys), func(ctx context.Context, i int) error { return w.st.Snapshots.Put(ctx, keys[i], values[i]) })
}

// lastRef returns the newest of refs, or the zero ref.
func lastRef(refs []snapshot.PageRef) (ref snapshot.PageRef) {
	if len(refs) > 0 {
		ref = refs[len(refs)-1]
	}
	return ref
}

// push adds a page to a list of refs, and replaces any full run of one level by a list page of the next. onList,
// unless it is nil, may add to the ref of each such page.
func (w *Writer) push(refs []snapshot.PageRef, data []byte, rev int64, onList func(run []snapshot.PageRef, list *snapshot.PageRef)) []snapshot.PageRef {
	refs = append(slices.Clip(refs), w.newPage(data, snapshot.PageRef{Last: lastRef(refs).Last + 1, Rev: rev}))
	for n := len(refs); n >= fanout && refs[n-fanout].Level == refs[n-1].Level; n = len(refs) {
		run := refs[n-fanout:]
		list := snapshot.PageRef{Level: run[0].Level + 1, Last: run[fanout-1].Last}
		for _, r := range run {
			list.Rev = max(list.Rev, r.Rev)
		}
		if list = w.newPage(jsonx.Must(&snapshot.Page{Pages: run}), list); onList != nil {
			onList(run, &list)
		}
		refs = append(refs[:n-fanout], list)
	}
	return refs
}
