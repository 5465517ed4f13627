package sessions

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// fanout refs of one level become one list page, so a head holds O(log n) page references.
	fanout = 8
	// pieceBytes keeps every value well under a stock server's max_payload.
	pieceBytes  = 512 << 10
	maxPieces   = 1024
	maxParallel = 16
)

var pageID = regexp.MustCompile(`^[0-9a-zG]+-[0-9a-z]+(_[0-9]+)?$`)

// subID is the id of a key that is stored beside a page: one of its later pieces, or a shard of the index. n counts from 1.
func subID(r snapshot.PageRef, n int) string { return r.ID + "_" + strconv.Itoa(n) }

func isSubID(id string) bool { return strings.Contains(id, "_") }

// pieceIDs returns the id of each key that holds a part of a page.
func pieceIDs(r snapshot.PageRef) []string {
	ids := []string{r.ID}
	for i := 1; i < r.Pieces; i++ {
		ids = append(ids, subID(r, i))
	}
	return ids
}

// pageReader reads the pages of one session.
type pageReader struct {
	st *store.Store
	id string
}

func (p pageReader) read(ctx context.Context, ref snapshot.PageRef) (data []byte, err error) {
	if !pageID.MatchString(ref.ID) || ref.Pieces > maxPieces {
		return nil, snapshot.ErrNoPage
	}
	if ref.Pieces > 1 {
		if err := memory.Reserve(ctx, memory.Payload, 4*ref.Pieces*pieceBytes); err != nil {
			return nil, err
		}
	}
	for _, id := range pieceIDs(ref) {
		piece, _, err := p.st.Snapshots.GetAny(ctx, subjects.PageKey(p.id, id))
		if errors.Is(err, store.ErrNotFound) {
			return nil, fmt.Errorf("%w (%s)", snapshot.ErrNoPage, id)
		} else if err != nil {
			return nil, err
		}
		if data == nil {
			data = piece
		} else {
			data = append(data, piece...)
		}
	}
	if ref.Bytes != 0 && len(data) != ref.Bytes {
		return nil, fmt.Errorf("%w: the page %s has been changed", snapshot.ErrDamaged, ref.ID)
	}
	return data, nil
}

func (p pageReader) page(ctx context.Context, ref snapshot.PageRef) (*snapshot.Page, error) {
	data, err := p.read(ctx, ref)
	if err != nil {
		return nil, err
	}
	page := new(snapshot.Page)
	// Each list is of the level below, so no damage can make a walk endless.
	if jsonx.Unmarshal(data, page) != nil || ref.Level > 0 && slices.ContainsFunc(page.Pages, func(r snapshot.PageRef) bool { return r.Level != ref.Level-1 }) {
		return nil, fmt.Errorf("%w: the page %s is not one that agentfold wrote", snapshot.ErrDamaged, ref.ID)
	}
	return page, nil
}

// ReadPage returns one of a session's pages. Of ref it needs only ID and Pieces.
func ReadPage(ctx context.Context, st *store.Store, id string, ref snapshot.PageRef) (*snapshot.Page, error) {
	if isSubID(ref.ID) {
		return nil, snapshot.ErrNoPage
	}
	return pageReader{st, id}.page(ctx, ref)
}

// each calls fn for all refs, several at a time, and returns the results in their order.
func each[T any](ctx context.Context, refs []snapshot.PageRef, fn func(context.Context, snapshot.PageRef) (T, error)) ([]T, error) {
	results := make([]T, len(refs))
	err := parallel(ctx, len(refs), func(ctx context.Context, i int) (err error) {
		results[i], err = fn(ctx, refs[i])
		return err
	})
	return results, err
}

// parallel calls fn with 0 to n-1, several at a time.
func parallel(ctx context.Context, n int, fn func(context.Context, int) error) error {
	switch n {
	case 0:
		return nil
	case 1:
		return fn(ctx, 0)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(maxParallel)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		g.Go(func() error { return fn(ctx, i) })
	}
	// A loop that ended early must not look like success.
	g.Go(func() error { return ctx.Err() })
	return g.Wait()
}

// leaves returns the pages under refs that list no others, oldest first, skipping whatever wanted refuses. lists are
// the pages that it went through.
func (p pageReader) leaves(ctx context.Context, refs []snapshot.PageRef, wanted func(snapshot.PageRef) bool) (leaves, lists []snapshot.PageRef, err error) {
	return p.descend(ctx, refs, wanted, func(r snapshot.PageRef) bool { return r.Level == 0 })
}

// descend is leaves for a caller who says which pages count as leaves. Those of level 0 must.
func (p pageReader) descend(ctx context.Context, refs []snapshot.PageRef, wanted, isLeaf func(snapshot.PageRef) bool) (leaves, lists []snapshot.PageRef, err error) {
	for {
		if wanted != nil {
			refs = slices.DeleteFunc(slices.Clone(refs), func(r snapshot.PageRef) bool { return !wanted(r) })
		}
		if !slices.ContainsFunc(refs, func(r snapshot.PageRef) bool { return !isLeaf(r) }) {
			return refs, lists, nil
		}
		below, err := each(ctx, refs, func(ctx context.Context, r snapshot.PageRef) ([]snapshot.PageRef, error) {
			if isLeaf(r) {
				return []snapshot.PageRef{r}, nil
			}
			page, err := p.page(ctx, r)
			if err != nil {
				return nil, err
			}
			return page.Pages, nil
		})
		if err != nil {
			return nil, nil, err
		}
		for _, r := range refs {
			if !isLeaf(r) {
				lists = append(lists, r)
			}
		}
		refs = slices.Concat(below...)
	}
}

// leaf reads the page with a number.
func (p pageReader) leaf(ctx context.Context, refs []snapshot.PageRef, number int64) ([]byte, error) {
	for {
		at := slices.IndexFunc(refs, func(r snapshot.PageRef) bool { return r.Last >= number })
		if at < 0 || refs[at].Level == 0 && refs[at].Last != number {
			return nil, fmt.Errorf("%w: the head does not name the page numbered %d", snapshot.ErrDamaged, number)
		}
		if refs[at].Level == 0 {
			return p.read(ctx, refs[at])
		}
		page, err := p.page(ctx, refs[at])
		if err != nil {
			return nil, err
		}
		refs = page.Pages
	}
}

// join applies the rows of leaves that changed after the event numbered since to a view.
func (p pageReader) join(ctx context.Context, view *projection.View, leaves []snapshot.PageRef, since int64) error {
	for batch := range slices.Chunk(leaves, 4*maxParallel) {
		pages, err := each(ctx, batch, p.page)
		if err != nil {
			return err
		}
		for _, page := range pages {
			if since > 0 {
				page.Rows = page.Rows.Since(since)
			}
			view.Apply(&projection.Patch{Rows: page.Rows})
		}
	}
	return nil
}

// whole joins the pages under refs with the newest rows, which no page has yet.
func (p pageReader) whole(ctx context.Context, refs []snapshot.PageRef, newest *projection.Patch) (projection.State, error) {
	var view projection.View
	leaves, _, err := p.leaves(ctx, refs, nil)
	if err == nil {
		err = memory.Reserve(ctx, memory.State, 3*totalBytes(leaves)) // as Go values, and a copy of some
	}
	if err == nil {
		err = p.join(ctx, &view, leaves, 0)
	}
	view.Apply(newest)
	joined := *newest
	joined.Rows = *view.Rows() // the view is done with them
	return joined.State(), err
}

// Read returns a session's head with its pages joined into its state, or store.ErrNotFound.
func Read(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	return read(ctx, st, id, func(*storedHead) error { return nil })
}

// ReadAll reads all of a snapshot, the index included, and returns the first fault.
func ReadAll(ctx context.Context, st *store.Store, id string) error {
	_, err := read(ctx, st, id, func(h *storedHead) error { return pageReader{st, id}.checkPrivate(ctx, h) })
	return err
}

// read calls check with the head as it is stored, and then joins its pages.
func read(ctx context.Context, st *store.Store, id string, check func(*storedHead) error) (*snapshot.Head, error) {
	var failed string
	for {
		h, _, err := getHead(ctx, st, id, true)
		if err != nil {
			return nil, err
		}
		if err = check(h); err == nil && !h.Complete {
			h.State, err = pageReader{st, id}.whole(ctx, h.Pages, h.State.Patch())
		}
		// Pages go only when a rebuild or a deletion has begun another history.
		if errors.Is(err, snapshot.ErrNoPage) && failed != h.history() {
			failed = h.history()
			continue
		}
		h.Complete, h.Pages = true, nil
		if err != nil {
			return nil, err
		}
		return &h.Head, nil
	}
}
