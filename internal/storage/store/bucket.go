package store

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/base/retry"
)

const (
	operationHeader = "KV-Operation"
	// markerTTL is how long a removal stays visible to watchers.
	markerTTL = "10s"
)

// Bucket is a key-value bucket that keeps one value per key. Any NATS client can read it.
type Bucket struct {
	Name   string
	Stream string
	// ID names the bucket's creation, as it was when the Store was opened. Open sets it only for Snapshots.
	ID string

	store   *Store
	prefix  string
	refusal atomic.Pointer[error]
}

func (s *Store) bucket(name string) *Bucket {
	return &Bucket{Name: name, Stream: "KV_" + name, store: s, prefix: "$KV." + name + "."}
}

func removed(r *Record) bool {
	return r.Header.Get(operationHeader) != "" || r.Header.Get(jetstream.MarkerReasonHeader) != ""
}

// Getter is a bucket's Get or GetAny.
type Getter func(ctx context.Context, key string) (value []byte, revision uint64, err error)

// Get reads a key from the leader. For a key that was just removed it returns ErrNotFound with the revision that an
// Update needs.
func (b *Bucket) Get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	r, err := b.store.Get(ctx, b.Stream, Query{Last: b.prefix + key})
	if err == nil && removed(&r) {
		return nil, r.Seq, ErrNotFound
	}
	return r.Data, r.Seq, err
}

// GetAny is Get from any replica, which may lag, and from the leader if that one lacks the key. It costs less.
func (b *Bucket) GetAny(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	if r, ok := b.store.Peek(ctx, b.Stream, b.prefix+key); ok && !removed(&r) {
		return r.Data, r.Seq, nil
	}
	return b.Get(ctx, key)
}

// Put writes a key, whatever it held.
func (b *Bucket) Put(ctx context.Context, key string, value []byte) error {
	_, _, err := b.store.publish(ctx, b.Stream, &nats.Msg{Subject: b.prefix + key, Data: value})
	return err
}

// Update writes a key if it is still at revision, which is 0 for a key that does not exist, and returns the new
// revision. Otherwise it returns ErrConflict. After any other error the write may or may not have happened.
func (b *Bucket) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	header := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(revision, 10)}}
	seq, maybeStored, err := b.store.publish(ctx, b.Stream, &nats.Msg{Subject: b.prefix + key, Data: value, Header: header})
	if err == nil || errorCode(err) != codeWrongSequence {
		return seq, err
	}
	if maybeStored { // the retry may have collided with its own first attempt
		stored, seq, err := b.Get(ctx, key)
		if err == nil && seq > revision && bytes.Equal(stored, value) {
			return seq, nil
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return 0, err
		}
	}
	return 0, ErrConflict
}

// Remove deletes a key. Watchers are told by a marker, which expires after a few seconds. If the store has no
// room for that, the key goes without one.
func (b *Bucket) Remove(ctx context.Context, key string) error {
	header := nats.Header{operationHeader: {"DEL"}, jetstream.MsgTTLHeader: {markerTTL}}
	_, _, err := b.store.publish(ctx, b.Stream, &nats.Msg{Subject: b.prefix + key, Header: header})
	if errors.Is(err, ErrFull) {
		return b.Purge(ctx, key)
	}
	return err
}

// Purge deletes the keys that match filter. It needs no room, and tells no watcher.
func (b *Bucket) Purge(ctx context.Context, filter string) error {
	return b.store.Purge(ctx, b.Stream, b.prefix+filter, 0)
}

// Keys returns the keys that match filter, sorted.
func (b *Bucket) Keys(ctx context.Context, filter string) ([]string, error) {
	keys := map[string]bool{}
	err := b.EachKey(ctx, filter, func(key string, present bool) {
		if keys[key] = true; !present {
			delete(keys, key)
		}
	})
	return slices.Sorted(maps.Keys(keys)), err
}

// EachKey is Each without the values.
func (b *Bucket) EachKey(ctx context.Context, filter string, fn func(key string, present bool)) error {
	reader := b.reader(filter, func(key string, value []byte, _ uint64) error {
		fn(key, value != nil)
		return nil
	})
	reader.HeadersOnly = true
	return b.store.Scan(ctx, reader)
}

// Each calls fn with every key that matches filter, and returns. A key that is written meanwhile may come twice, and
// one that is removed meanwhile may come again with a nil value.
func (b *Bucket) Each(ctx context.Context, filter string, fn func(key string, value []byte, revision uint64) error) error {
	return b.store.Scan(ctx, b.reader(filter, fn))
}

// Watch calls fn with every key that matches filter, then caughtUp if that is not nil, then fn with every change, until
// ctx ends or fn fails. A removed key has a nil value. If the bucket is deleted or rewound, Watch waits for it and starts
// over: revisions may then fall, and caughtUp is called again.
func (b *Bucket) Watch(ctx context.Context, filter string, fn func(key string, value []byte, revision uint64) error, caughtUp func()) error {
	var failed error
	reader := b.reader(filter, func(key string, value []byte, revision uint64) error {
		failed = fn(key, value, revision)
		return failed
	})
	reader.CaughtUp = func() error {
		if b.refusal.Store(nil); caughtUp != nil {
			caughtUp()
		}
		return nil
	}
	return retry.Backoff{Min: 250 * time.Millisecond}.Do(ctx, func() (bool, error) {
		err := b.store.Follow(ctx, reader)
		if _, atLimit := errors.AsType[consumerLimitError](err); atLimit && failed == nil {
			b.refusal.Store(&err)
			return true, err
		}
		return failed == nil && (errors.Is(err, ErrRewound) || errors.Is(err, ErrNotSetUp)), err
	})
}

// Refusal says why a Watch cannot start, if it is waiting for a place among the bucket's consumers.
func (b *Bucket) Refusal() error {
	if err := b.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

func (b *Bucket) reader(filter string, fn func(key string, value []byte, revision uint64) error) Reader {
	return Reader{Stream: b.Stream, Filters: []string{b.prefix + filter}, Handle: func(r *Record) error {
		value := r.Data
		if removed(r) {
			value = nil
		} else if value == nil {
			value = []byte{}
		}
		return fn(r.Subject[len(b.prefix):], value, r.Seq)
	}}
}
