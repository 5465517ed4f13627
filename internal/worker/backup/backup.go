// Package backup copies a namespace to one file and back.
//
// The file is a zip archive. It has the server's own archive of each stream that cannot be made again, and a manifest.
package backup

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

const (
	format       = 1
	manifestName = "agentfold.json"
)

// Manifest describes a backup.
type Manifest struct {
	Format     int                     `json:"format"`
	Namespace  subjects.Namespace      `json:"namespace"`
	Partitions int                     `json:"partitions"`
	Taken      time.Time               `json:"taken"`
	Streams    map[string]*store.Image `json:"streams"`
	// Deleted has the sessions that were deleted while the backup ran. It may hold a part of each, so a restore deletes them.
	Deleted map[string]erase.Deletion `json:"deleted,omitempty"`
}

// Messages returns how many messages the backup's log has.
func (m *Manifest) Messages() uint64 { return m.Streams[m.Namespace.LogStream()].State.Msgs }

// Write backs a namespace up while publishers and workers go on. The backup has all that was acknowledged before the call.
func Write(ctx context.Context, st *store.Store, w io.Writer) (*Manifest, error) {
	m := &Manifest{Format: format, Namespace: st.NS, Partitions: st.Log.Partitions, Taken: time.Now().UTC(), Streams: map[string]*store.Image{}}
	file := zip.NewWriter(w)
	for _, stream := range st.Sources() {
		entry, err := file.Create(stream)
		if err == nil {
			m.Streams[stream], err = dump(ctx, st, stream, entry)
		}
		if err != nil {
			return nil, fmt.Errorf("backing up the stream %s: %w", stream, err)
		}
	}
	if err := m.noteDeletions(ctx, st); err != nil {
		return nil, err
	}
	entry, err := file.Create(manifestName)
	if err != nil {
		return nil, err
	}
	return m, errors.Join(json.NewEncoder(entry).Encode(m), file.Close())
}

// dump writes a stream's archive without the server's compression, and without the messages that have been removed.
func dump(ctx context.Context, st *store.Store, stream string, w io.Writer) (image *store.Image, err error) {
	removed, err := findRemoved(ctx, st, stream)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	var g errgroup.Group
	g.Go(func() (err error) {
		image, err = st.Dump(ctx, stream, writer)
		return writer.CloseWithError(err)
	})
	archive := s2.NewReader(reader)
	if removed != nil {
		err = removed.leaveOut(w, archive)
		w = io.Discard
	}
	if err == nil {
		_, err = io.Copy(w, archive)
	}
	return image, errors.Join(err, reader.CloseWithError(err), g.Wait())
}

// noteDeletions finds the deletions whose purge may have run between the copies of two streams, or during one.
func (m *Manifest) noteDeletions(ctx context.Context, st *store.Store) error {
	m.Deleted = map[string]erase.Deletion{}
	note := func(session string, payloads []jsonx.Value) {
		for _, payload := range payloads {
			var deletion erase.Deletion
			_ = jsonx.Unmarshal(payload, &deletion) // it need not have a payload
			deletion.IfEventCount = nil
			m.Deleted[session] = deletion
		}
	}
	copied := m.Streams[st.NS.LogStream()].State.LastSeq
	pending, err := erase.Unfinished(ctx, st)
	if err != nil {
		return err
	}
	for _, p := range pending {
		if first, err := eventlog.Next(ctx, st, p.Session, p.Before-1); errors.Is(err, store.ErrNotFound) || first.Seq > copied {
			note(p.Session, erase.Deletions(envelope.Message{Session: p.Session, Data: []byte(p.Event)}))
		} else if err != nil {
			return err
		}
	}
	return eventlog.Scan(ctx, st, nil, store.Reader{After: envelope.Position{Seq: copied}, StreamID: st.LogID, Handle: func(r *store.Record) error {
		_, session, _, _ := st.Log.ParseStored(r.Subject)
		deletions := erase.Deletions(envelope.Message{Session: session, Data: r.Data})
		if len(deletions) == 0 {
			return nil
		}
		first, err := eventlog.Next(ctx, st, session, 0)
		if err == nil && first.Seq == r.Seq { // the purge has begun, since it starts with the log
			note(session, deletions)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return nil
	}})
}
