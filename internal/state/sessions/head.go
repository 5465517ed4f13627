package sessions

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// storedHead is a head with the members that only the fold reads.
type storedHead struct {
	snapshot.Head
	Index []snapshot.PageRef `json:"index,omitempty"`
	// Earlier names copies of earlier heads, from which a replay can start to fold.
	Earlier []snapshot.PageRef `json:"marks,omitempty"`
	Fold    json.RawMessage    `json:"fold,omitzero"`
}

// history is the History of the head's cursors. It changes whenever an event count stops meaning what it did.
func (h *storedHead) history() string {
	hash := xxh3.HashString(fmt.Sprint(h.Log.Origin.UnixNano(), h.Generation, h.Projector))
	return strconv.FormatUint(hash>>33, 36)
}

// The state and the fold are the last members of a stored head, so that a reader can stop before them.
const stateMember, foldMember = `,"state":`, `,"fold":`

// append writes the head around a state and a fold that are JSON already.
func (h *storedHead) append(dst []byte, saved *projection.Saved) []byte {
	dst = jsonx.Append(dst, h)
	dst = append(append(dst[:len(dst)-1], stateMember...), saved.State...)
	dst = append(append(dst, foldMember...), saved.Fold...)
	return append(dst, '}')
}

// decodeHead leaves out the state and the fold unless they are wanted, since decoding them is most of the cost.
func decodeHead(data []byte, id string, withState bool) (*storedHead, error) {
	if before, _, found := bytes.Cut(data, []byte(stateMember)); found && !withState {
		data = append(slices.Clip(before), '}')
	}
	h := new(storedHead)
	if err := jsonx.Unmarshal(data, h); err != nil {
		// A newer format may give any member another type.
		members, _ := jsonx.Object(nil).Parse(data)
		format, _ := members.Get("format").Int()
		projector, _ := members.Get("projector").Int()
		h = &storedHead{Head: snapshot.Head{Format: int(format), Projector: int(projector)}}
	}
	switch {
	case h.Format > snapshot.Format || h.Projector > projection.Version:
		return nil, fmt.Errorf("%w: it has format %d and projector %d, and this one knows %d and %d",
			snapshot.ErrNewer, h.Format, h.Projector, snapshot.Format, projection.Version)
	case h.Format < 1 || h.Projector < 1 || h.Generation < 1 || h.SessionID != id || withState && len(h.Fold) == 0:
		return nil, fmt.Errorf("%w: its head is not one that agentfold wrote for this session", snapshot.ErrDamaged)
	}
	return h, nil
}

// getHead reads from the leader. It returns the key's revision with snapshot.ErrDamaged and store.ErrNotFound too.
func getHead(ctx context.Context, st *store.Store, id string, withState bool) (*storedHead, uint64, error) {
	return getHeadBy(ctx, st.Snapshots.Get, id, withState)
}

func getHeadBy(ctx context.Context, get store.Getter, id string, withState bool) (*storedHead, uint64, error) {
	data, revision, err := get(ctx, subjects.SessionKey(id))
	if err != nil {
		return nil, revision, err
	}
	h, err := decodeHead(data, id, withState)
	return h, revision, err
}

// ReadHead returns a session's head, or store.ErrNotFound.
func ReadHead(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	h, _, err := getHead(ctx, st, id, true)
	if err != nil {
		return nil, err
	}
	return &h.Head, nil
}

// PeekHead returns a head without its state, cheaply, for a caller that polls. It may come from a replica that lags.
func PeekHead(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	h, _, err := getHeadBy(ctx, st.Snapshots.GetAny, id, false)
	if err != nil {
		return nil, err
	}
	return &h.Head, nil
}
