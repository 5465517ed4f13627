package sessions

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// Collect removes the pages of a session that no head can name any more: those of a commit that lost or was cut short,
// and those of an earlier generation. It returns ErrDamaged if the head names a page that is not there.
func Collect(ctx context.Context, st *store.Store, id string) (removed int, err error) {
	// The head comes first: every page that it names is older than it, and so is among the keys.
	h, revision, err := getHead(ctx, st, id, false)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	keys, err := st.Snapshots.Keys(ctx, subjects.PageKey(id, "*"))
	if err != nil {
		return 0, err
	}
	unnamed := make(map[string]bool, len(keys))
	for _, key := range keys {
		unnamed[key[strings.LastIndexByte(key, '.')+1:]] = true
	}
	if err := (pageReader{st, id}).removeNamed(ctx, h, unnamed); err != nil {
		if now, _, _ := getHead(ctx, st, id, false); now != nil && now.history() != h.history() {
			return Collect(ctx, st, id)
		}
		return 0, err
	}
	var dead []string
	for page := range unnamed {
		if isOrphan(page, h.Generation, revision) {
			dead = append(dead, subjects.PageKey(id, page))
		}
	}
	// A purge is recorded on disk, whereas a page that a marker replaced could come back when the server crashes.
	return len(dead), parallel(ctx, len(dead), func(ctx context.Context, i int) error { return st.Snapshots.Purge(ctx, dead[i]) })
}

// removeNamed takes the pages that a head names out of a set.
func (p pageReader) removeNamed(ctx context.Context, h *storedHead, pages map[string]bool) error {
	for _, refs := range [][]snapshot.PageRef{h.Pages, h.Index, h.Earlier} {
		leaves, lists, err := p.leaves(ctx, refs, nil)
		if err != nil {
			return err
		}
		for _, ref := range append(lists, withShards(leaves, lists)...) {
			for _, id := range pieceIDs(ref) {
				if !pages[id] {
					return fmt.Errorf("%w (%s)", snapshot.ErrNoPage, id)
				}
				delete(pages, id)
			}
		}
	}
	return nil
}

// isOrphan reports whether a head has come after the one that a page builds on, so that no head can name the page any more.
func isOrphan(page string, generation int64, revision uint64) bool {
	base, _, _ := strings.Cut(page, "-")
	if target, rebuild := strings.CutPrefix(base, "G"); rebuild {
		n, err := strconv.ParseInt(target, 36, 64)
		return err == nil && n <= generation
	}
	n, err := strconv.ParseUint(base, 36, 64)
	return err == nil && n < revision
}
