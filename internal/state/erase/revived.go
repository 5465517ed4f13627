package erase

import (
	"context"
	"errors"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// Value is a key that holds something made from a session's log.
//
// NATS does not record on disk that a value was replaced. So if a key is removed and the server then crashes, an earlier
// value that has not been compacted comes back. A deletion's marker hides those only for as long as it lasts.
type Value struct {
	Session string
	bucket  *store.Bucket
	key     string
}

// Values lists the heads, the summaries, the projections' states and the offers, in that order.
func Values(ctx context.Context, st *store.Store) (all []Value, err error) {
	listed, err := projections.List(ctx, st)
	if err != nil {
		return nil, err
	}
	buckets := []*store.Bucket{st.Snapshots, st.Sessions}
	for _, p := range listed {
		buckets = append(buckets, st.Projection(p))
	}
	for _, bucket := range append(buckets, st.Offers) {
		filter, sessionOf := subjects.AllSessionKeys, subjects.SessionOfKey
		if bucket == st.Offers {
			filter, sessionOf = ">", subjects.Unescape
		}
		keys, err := bucket.Keys(ctx, filter)
		if err != nil && !errors.Is(err, store.ErrNotSetUp) {
			return nil, err
		}
		for _, key := range keys {
			all = append(all, Value{sessionOf(key), bucket, key})
		}
	}
	return all, nil
}

// RemoveIfErased removes the value if the message that it was made from has been erased. If the log has lost that message
// in some other way, the value is kept.
func (v Value) RemoveIfErased(ctx context.Context, st *store.Store) error {
	if v.bucket != st.Offers { // a session that has messages has a head too, or a marker, but need not have an offer
		if has, err := eventlog.Has(ctx, st, v.Session); has || err != nil {
			return err
		}
	}
	if v.bucket == st.Sessions { // a summary does not say which log it is from, so it stays as long as its head does
		if _, _, err := st.Snapshots.Get(ctx, v.key); !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	var from struct {
		Seq  uint64            `json:"seq"`
		Log  snapshot.Coverage `json:"log"`
		AsOf envelope.Position `json:"asOf"`
	}
	data, revision, err := v.bucket.Get(ctx, v.key)
	if errors.Is(err, store.ErrNotFound) || err == nil && (jsonx.Unmarshal(data, &from) != nil || from.Log.ID != "" && from.Log.ID != st.LogID) {
		return nil
	} else if err != nil {
		return err
	}
	if erased, err := eventlog.IsErased(ctx, st, max(from.Seq, from.Log.Seq, from.AsOf.Seq)); !erased || err != nil {
		return err
	}
	switch v.bucket {
	case st.Offers:
		return st.Purge(ctx, st.Offers.Stream, st.NS.Offer(v.Session), revision+1)
	case st.Snapshots:
		if err := st.Snapshots.Purge(ctx, subjects.PageKey(v.Session, "*")); err != nil {
			return err
		}
	}
	return v.bucket.Remove(ctx, v.key)
}
