package snapshot

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// fanout refs of one level become one list page, so a head names only a logarithm of its pages.
	fanout = 8
	// pieceBytes keeps every value well under a stock server's max_payload.
	pieceBytes = 512 << 10
	maxPieces  = 1024
	inParallel = 16
)

// PageRef names a page.
type PageRef struct {
	ID string `json:"id"`
	// Pieces, if set, says that the page is the values of the keys ID, ID_1, ID_2 and so on, joined.
	Pieces int `json:"pieces,omitzero"`
	// Level is 0 for a page of rows, and more for a page that lists others.
	Level int `json:"level,omitzero"`
	// Last is the number of the last page of rows at or under this one, and Rev the highest rev of their rows.
	Last int64 `json:"last"`
	Rev  int64 `json:"rev,omitzero"`
	// Bytes is the size of this page alone.
	Bytes int `json:"bytes"`
}

// Page holds rows, or lists older pages, oldest first.
type Page struct {
	Pages []PageRef       `json:"pages,omitempty"`
	Rows  projection.Rows `json:"rows,omitzero"`
}

// ErrNoPage says that a page is not there. Its head may have been replaced since it was read.
var ErrNoPage = fmt.Errorf("%w: a page is missing", ErrDamaged)

var pageID = regexp.MustCompile(`^[0-9a-zG]+-[0-9a-z]+$`)

func (r PageRef) ids() []string {
	ids := []string{r.ID}
	for i := 1; i < r.Pieces; i++ {
		ids = append(ids, r.ID+"_"+strconv.Itoa(i))
	}
	return ids
}

// shelf reads the pages of one session.
type shelf struct {
	st *store.Store
	id string
}

func (s shelf) read(ctx context.Context, ref PageRef) (data []byte, err error) {
	if !pageID.MatchString(ref.ID) || ref.Pieces > maxPieces {
		return nil, ErrNoPage
	}
	for _, id := range ref.ids() {
		piece, err := s.st.Snapshots.GetAny(ctx, subjects.PageKey(s.id, id))
		if errors.Is(err, store.ErrNotFound) {
			return nil, fmt.Errorf("%w (%s)", ErrNoPage, id)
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
		return nil, fmt.Errorf("%w: the page %s has been changed", ErrDamaged, ref.ID)
	}
	return data, nil
}

func (s shelf) page(ctx context.Context, ref PageRef) (*Page, error) {
	data, err := s.read(ctx, ref)
	if err != nil {
		return nil, err
	}
	page := new(Page)
	// Each list is of the level below, so no damage can make a walk endless.
	if jsonx.Unmarshal(data, page) != nil || ref.Level > 0 && slices.ContainsFunc(page.Pages, func(r PageRef) bool { return r.Level != ref.Level-1 }) {
		return nil, fmt.Errorf("%w: the page %s is not one that agentfold wrote", ErrDamaged, ref.ID)
	}
	return page, nil
}

// ReadPage returns one of a session's pages. Of ref it needs only ID and Pieces.
func ReadPage(ctx context.Context, st *store.Store, id string, ref PageRef) (*Page, error) {
	return shelf{st, id}.page(ctx, ref)
}

// each calls fn for all refs, several at a time, and returns the results in their order.
func each[T any](ctx context.Context, refs []PageRef, fn func(context.Context, PageRef) (T, error)) ([]T, error) {
	results := make([]T, len(refs))
	err := inParallelDo(ctx, len(refs), func(ctx context.Context, i int) (err error) {
		results[i], err = fn(ctx, refs[i])
		return err
	})
	return results, err
}

func inParallelDo(ctx context.Context, n int, fn func(context.Context, int) error) error {
	switch n {
	case 0:
		return nil
	case 1:
		return fn(ctx, 0)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(inParallel)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		g.Go(func() error { return fn(ctx, i) })
	}
	// A loop that ended early must not look like success.
	g.Go(func() error { return ctx.Err() })
	return g.Wait()
}

// leaves returns the pages under refs that list no others, oldest first, skipping whatever wanted refuses. lists are
// the pages that it went through.
func (s shelf) leaves(ctx context.Context, refs []PageRef, wanted func(PageRef) bool) (leaves, lists []PageRef, err error) {
	for {
		if wanted != nil {
			refs = slices.DeleteFunc(slices.Clone(refs), func(r PageRef) bool { return !wanted(r) })
		}
		if !slices.ContainsFunc(refs, func(r PageRef) bool { return r.Level > 0 }) {
			return refs, lists, nil
		}
		below, err := each(ctx, refs, func(ctx context.Context, r PageRef) ([]PageRef, error) {
			if r.Level == 0 {
				return []PageRef{r}, nil
			}
			page, err := s.page(ctx, r)
			if err != nil {
				return nil, err
			}
			return page.Pages, nil
		})
		if err != nil {
			return nil, nil, err
		}
		for _, r := range refs {
			if r.Level > 0 {
				lists = append(lists, r)
			}
		}
		refs = slices.Concat(below...)
	}
}

// leaf reads the page with a number.
func (s shelf) leaf(ctx context.Context, refs []PageRef, number int64) ([]byte, error) {
	for {
		at := slices.IndexFunc(refs, func(r PageRef) bool { return r.Last >= number })
		if at < 0 || refs[at].Level == 0 && refs[at].Last != number {
			return nil, fmt.Errorf("%w: the head does not name the page numbered %d", ErrDamaged, number)
		}
		if refs[at].Level == 0 {
			return s.read(ctx, refs[at])
		}
		page, err := s.page(ctx, refs[at])
		if err != nil {
			return nil, err
		}
		refs = page.Pages
	}
}

// contents reads all the pages under refs, oldest first.
func (s shelf) contents(ctx context.Context, refs []PageRef) ([][]byte, error) {
	leaves, _, err := s.leaves(ctx, refs, nil)
	if err != nil {
		return nil, err
	}
	return each(ctx, leaves, s.read)
}

// join applies the rows of leaves that changed after the event numbered since to a view.
func (s shelf) join(ctx context.Context, view *projection.View, leaves []PageRef, since int64) error {
	for batch := range slices.Chunk(leaves, 4*inParallel) {
		pages, err := each(ctx, batch, s.page)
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

// whole returns the state of a head whose own rows are newest.
func (s shelf) whole(ctx context.Context, refs []PageRef, newest *projection.Patch) (projection.State, error) {
	var view projection.View
	leaves, _, err := s.leaves(ctx, refs, nil)
	if err == nil {
		err = s.join(ctx, &view, leaves, 0)
	}
	view.Apply(newest)
	joined := *newest
	joined.Rows = *view.Rows() // the view is done with them
	return joined.State(), err
}

// Read returns a session's head with its pages joined into its state, or store.ErrNotFound.
func Read(ctx context.Context, st *store.Store, id string) (*Head, error) {
	return read(ctx, st, id, func(*storedHead) error { return nil })
}

// read is Read with a check of the head as it is stored.
func read(ctx context.Context, st *store.Store, id string, check func(*storedHead) error) (*Head, error) {
	var failed string
	for {
		h, _, err := getHead(ctx, st, id)
		if err != nil {
			return nil, err
		}
		if err = check(h); err == nil && !h.Complete {
			h.State, err = shelf{st, id}.whole(ctx, h.Pages, h.State.Patch())
		}
		// Pages go only when a rebuild or a deletion has begun another history.
		if errors.Is(err, ErrNoPage) && failed != h.history() {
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
