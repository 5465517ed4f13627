package backup

import (
	"archive/tar"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"sort"

	"github.com/agentfold/agentfold/internal/storage/store"
)

// removedSet is the sequences that a stream no longer has, as sorted ranges. Before 2.15, a server's archive is a tar of the
// stream's files, which keep a deleted session's messages until they are compacted.
type removedSet struct{ ranges [][2]uint64 }

// findRemoved returns nil if the server leaves the removed messages out by itself.
func findRemoved(ctx context.Context, st *store.Store, stream string) (*removedSet, error) {
	if needed, err := st.DumpsRemoved(ctx); !needed || err != nil {
		return nil, err
	}
	info, err := st.Info(ctx, stream)
	if err != nil {
		return nil, err
	}
	set, next := new(removedSet), uint64(1)
	live := func(seq uint64) {
		if seq > next {
			set.ranges = append(set.ranges, [2]uint64{next, seq - 1})
		}
		next = seq + 1
	}
	err = st.Scan(ctx, store.Reader{Stream: stream, HeadersOnly: true, Handle: func(r *store.Record) error {
		if live(r.Seq); r.Seq >= info.State.LastSeq {
			return store.Stop
		}
		return nil
	}})
	live(info.State.LastSeq + 1)
	return set, err
}

func (s *removedSet) has(seq uint64) bool {
	i := sort.Search(len(s.ranges), func(i int) bool { return s.ranges[i][1] >= seq })
	return i < len(s.ranges) && s.ranges[i][0] <= seq
}

// leaveOut copies an archive without the removed messages, as if the server had compacted every file. It drops the index of
// the files too, which the server makes again.
func (s *removedSet) leaveOut(w io.Writer, archive io.Reader) error {
	in, out := tar.NewReader(archive), tar.NewWriter(w)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return err
		}
		if path.Base(header.Name) == "index.db" {
			continue
		}
		data, err := io.ReadAll(in)
		if err == nil && path.Ext(header.Name) == ".blk" {
			data, err = s.compact(data)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", header.Name, err)
		}
		header.Size = int64(len(data))
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := out.Write(data); err != nil {
			return err
		}
	}
}

// compact filters the records of one file. Each starts with its length, whose top bit is a flag, and its sequence, and has
// its own checksum. A tombstone has flags in its sequence, and so is never in the set.
func (s *removedSet) compact(block []byte) ([]byte, error) {
	const leastRecord = 30
	kept := block[:0]
	for len(block) > 0 {
		length := 0
		if len(block) >= leastRecord {
			length = int(binary.LittleEndian.Uint32(block) &^ (1 << 31))
		}
		if length < leastRecord || length > len(block) {
			return nil, errors.New("the server's file has a broken record")
		}
		if !s.has(binary.LittleEndian.Uint64(block[4:])) {
			kept = append(kept, block[:length]...)
		}
		block = block[length:]
	}
	return kept, nil
}
