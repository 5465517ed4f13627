package sessions

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/snapshot"
)

// A session's index blocks form a tree, as its pages of rows do. Beside each page that lists blocks stands their content
// again, merged and split by hash into shards. A look-up thus reads one shard for each reference in the head.
const (
	shardBytes = 8 << 10
	// maxShards bounds the time and the memory of one merge. A larger page has no shards, and a look-up asks those below.
	maxShards = 1024
)

func shardID(ref snapshot.PageRef, shard int) string { return ref.ID + "_" + strconv.Itoa(shard+1) }

// shardRefs returns what holds the content under an index page: its shards, or the page itself if it is a block.
func shardRefs(ref snapshot.PageRef) (refs []snapshot.PageRef) {
	if ref.Level == 0 {
		return []snapshot.PageRef{ref}
	}
	for shard := range min(ref.Shards, maxShards) {
		refs = append(refs, snapshot.PageRef{ID: shardID(ref, shard)})
	}
	return refs
}

// pushIndex adds a block to the head's index.
func (w *Writer) pushIndex(ctx context.Context, block []byte) (err error) {
	w.head.Index = w.push(w.head.Index, block, 0, func(run []snapshot.PageRef, list *snapshot.PageRef) {
		if err == nil {
			err = w.merge(ctx, run, list)
		}
	})
	return damaged(err)
}

// merge gives the page that lists a run of others its shards.
func (w *Writer) merge(ctx context.Context, run []snapshot.PageRef, list *snapshot.PageRef) error {
	if err := w.storePages(ctx); err != nil { // the newest of the run is among them
		return err
	}
	run, err := w.withContent(ctx, run)
	var sources []snapshot.PageRef
	total := 0
	for _, ref := range run {
		sources, total = append(sources, shardRefs(ref)...), total+max(ref.ShardBytes, ref.Bytes)
	}
	if err != nil || total > maxShards*shardBytes {
		return err
	}
	blocks, err := each(ctx, sources, w.read)
	if err != nil {
		return err
	}
	shards, err := rowstore.Merge(blocks, max(total/shardBytes, 1))
	for i, shard := range shards {
		w.queuePage(shardID(*list, i), shard)
		list.Shards, list.ShardBytes = i+1, list.ShardBytes+len(shard)
	}
	return err
}

// withContent replaces each index page that has no shards by the pages that it lists.
func (p pageReader) withContent(ctx context.Context, refs []snapshot.PageRef) ([]snapshot.PageRef, error) {
	refs, _, err := p.descend(ctx, refs, nil, func(r snapshot.PageRef) bool { return r.Level == 0 || r.Shards > 0 })
	return refs, err
}

// indexReader reads the index of a restored head as look-ups need it, and each part once.
type indexReader struct {
	head   []snapshot.PageRef // until the first look-up
	unread []unreadShards
}

type unreadShards struct {
	last   int64
	shards []snapshot.PageRef // one that has been read has no ID
	left   int
}

func (x *indexReader) read(ctx context.Context, p pageReader, hash uint64) (blocks map[int64][]byte, more bool, err error) {
	if x.head != nil {
		refs, err := p.withContent(ctx, x.head)
		if err != nil {
			return nil, false, err
		}
		for _, ref := range refs {
			shards := shardRefs(ref)
			x.unread = append(x.unread, unreadShards{ref.Last, shards, len(shards)})
		}
		x.head = nil
	}
	var wanted []snapshot.PageRef
	for i := range x.unread {
		u := &x.unread[i]
		if shard := &u.shards[rowstore.ShardOf(hash, len(u.shards))]; shard.ID != "" {
			shard.Last = u.last
			wanted, shard.ID = append(wanted, *shard), ""
			u.left--
		}
	}
	if len(wanted) > 0 {
		contents, err := each(ctx, wanted, p.read)
		if err != nil {
			return nil, false, err
		}
		blocks = map[int64][]byte{}
		for i, ref := range wanted {
			blocks[ref.Last] = contents[i]
		}
		x.unread = slices.DeleteFunc(x.unread, func(u unreadShards) bool { return u.left == 0 })
	}
	return blocks, len(x.unread) > 0, nil
}

// checkIndex reads all of an index.
func (p pageReader) checkIndex(ctx context.Context, refs []snapshot.PageRef) error {
	leaves, lists, err := p.leaves(ctx, refs, nil)
	if err != nil {
		return err
	}
	size := func(ctx context.Context, ref snapshot.PageRef) (int, error) {
		data, err := p.read(ctx, ref)
		return len(data), err
	}
	if _, err := each(ctx, leaves, size); err != nil {
		return err
	}
	for _, list := range lists {
		sizes, err := each(ctx, shardRefs(list), size)
		for _, bytes := range sizes {
			list.ShardBytes -= bytes
		}
		if err == nil && list.ShardBytes != 0 {
			err = fmt.Errorf("%w: a shard of the page %s has been changed", snapshot.ErrDamaged, list.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
