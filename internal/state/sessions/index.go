package sessions

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/internal/base/memory"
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

func shardID(ref snapshot.PageRef, shard int) string { return subID(ref, shard+1) }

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

// withShards returns the leaves of a tree and the shards of its lists.
func withShards(leaves, lists []snapshot.PageRef) []snapshot.PageRef {
	leaves = slices.Clone(leaves)
	for _, list := range lists {
		leaves = append(leaves, shardRefs(list)...)
	}
	return leaves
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
	for _, ref := range run {
		sources = append(sources, shardRefs(ref)...)
	}
	if err != nil || len(sources) > maxShards {
		return err
	}
	blocks, err := each(ctx, sources, w.readBlock)
	total := 0
	for _, block := range blocks {
		total += len(block)
	}
	if err != nil || total > maxShards*shardBytes {
		return err
	}
	shards, err := rowstore.Merge(blocks, max(total/shardBytes, 1))
	// One shard has all rows that are open, and all places of a row that moves often.
	if err != nil || slices.ContainsFunc(shards, func(shard []byte) bool { return len(shard) > pieceBytes }) {
		return err
	}
	for i, shard := range shards {
		w.queuePage(shardID(*list, i), wrapShard(shardID(*list, i), shard))
	}
	list.Shards = len(shards)
	return nil
}

// wrapShard adds a checksum, since no reference has a shard's size.
func wrapShard(id string, block []byte) []byte {
	return fmt.Appendf(nil, `{"sum":"%016x","block":%s}`, xxh3.HashSeed(block, xxh3.HashString(id)), block)
}

// readBlock reads one of shardRefs.
func (p pageReader) readBlock(ctx context.Context, ref snapshot.PageRef) ([]byte, error) {
	data, err := p.read(ctx, ref)
	if err != nil || !isSubID(ref.ID) {
		return data, err
	}
	_, block, _ := bytes.Cut(data, []byte(`"block":`))
	if block = bytes.TrimSuffix(block, []byte("}")); !bytes.Equal(data, wrapShard(ref.ID, block)) {
		return nil, fmt.Errorf("%w: the page %s has been changed", snapshot.ErrDamaged, ref.ID)
	}
	return block, nil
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
		total := 0
		for _, ref := range refs {
			shards := shardRefs(ref)
			x.unread, total = append(x.unread, unreadShards{ref.Last, shards, len(shards)}), total+max(ref.Shards*shardBytes, ref.Bytes)
		}
		// A request may come to read all of it, as text and into hash tables, for the two folds that some requests have.
		if err := memory.Reserve(ctx, memory.Fold, 9*total); err != nil {
			return nil, false, err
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
		contents, err := each(ctx, wanted, p.readBlock)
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
	leaves = withShards(leaves, lists)
	return parallel(ctx, len(leaves), func(ctx context.Context, i int) error {
		_, err := p.readBlock(ctx, leaves[i])
		return err
	})
}
