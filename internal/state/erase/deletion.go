package erase

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// promptBytes bounds the ids of prompts in a deletion. It is room for about a thousand.
const promptBytes = 32 << 10

// Deletion is the payload of a session.deleted event.
type Deletion struct {
	IfEventCount *int64 `json:"ifEventCount,omitempty"` // the fold refuses the deletion if the session has another count
	Fence        string `json:"fence,omitempty"`        // the epoch whose runtime may still be publishing
	// Prompts are the ids of deleted prompts. A client that still shows one may send it again, and the fold drops that.
	Prompts []string `json:"prompts,omitempty"`
}

// Deletions returns the payload of each session.deleted event in a message. A payload may be empty or malformed.
func Deletions(m envelope.Message) (payloads []jsonx.Value) {
	for _, e := range new(envelope.Decoder).Events(m) {
		if e.Type == envelope.SessionDeleted {
			payloads = append(payloads, jsonx.Value(bytes.Clone(e.Payload)))
		}
	}
	return payloads
}

// Prompts returns the ids of a session's latest prompts, newest first, including those of its last deletion. A damaged
// snapshot gives no ids and no error, so that its session can still be deleted.
func Prompts(ctx context.Context, st *store.Store, session string) ([]string, error) {
	ids, err := allPrompts(ctx, st, session)
	if errors.Is(err, snapshot.ErrDamaged) {
		return nil, nil
	}
	var kept []string
	size, seen := 0, map[string]bool{"": true}
	for _, id := range slices.Backward(ids) {
		if seen[id] {
			continue
		}
		if size += len(id); size > promptBytes {
			break
		}
		kept, seen[id] = append(kept, id), true
	}
	return kept, err
}

// allPrompts returns the ids oldest first, with repeats and empty ones among them.
func allPrompts(ctx context.Context, st *store.Store, session string) (ids []string, err error) {
	now, err := sessions.Load(ctx, st, session, nil)
	if err == nil {
		err = now.Advance(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	if at := now.Projector().Overview().DeletedAt; at > 0 {
		earlier, err := eventlog.At(ctx, st, at)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		for _, payload := range Deletions(earlier) {
			var deletion Deletion
			if jsonx.Unmarshal(payload, &deletion) == nil {
				slices.Reverse(deletion.Prompts)
				ids = deletion.Prompts
			}
		}
	}
	if now.Projector().Runtime().Rewind.Count > 0 { // only the log has what was withdrawn
		var decoder envelope.Decoder
		err := eventlog.Read(ctx, st, session, now.Projector().Overview().DeletedAt, func(m envelope.Message) error {
			for _, e := range decoder.Events(m) {
				if e.Type == envelope.PromptSent || e.Type == envelope.RewindRequested {
					ids = append(ids, strings.Clone(e.EventID))
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	var nodes []projection.Node
	if !now.Projector().Complete() {
		stored, err := sessions.Read(ctx, st, session)
		if err != nil {
			return nil, err
		}
		nodes = stored.State.Graph
	}
	for _, node := range append(nodes, now.Projector().State().Graph...) {
		ids = append(ids, node.PromptID)
	}
	return ids, nil
}
