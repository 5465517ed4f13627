package backup

import (
	"archive/zip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// File is a backup that has been opened.
type File struct {
	Manifest
	archive *zip.ReadCloser
}

// Open reads a backup's manifest.
func Open(name string) (*File, error) {
	archive, err := zip.OpenReader(name)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf(`%s is not a whole file of "agentfold backup"`, name)
	} else if err != nil {
		return nil, err
	}
	f := &File{archive: archive}
	manifest, err := fs.ReadFile(archive, manifestName)
	switch {
	case err != nil || json.Unmarshal(manifest, &f.Manifest) != nil || f.Streams[f.Namespace.LogStream()] == nil:
		err = fmt.Errorf(`%s is not a file of "agentfold backup"`, name)
	case f.Format > format:
		err = fmt.Errorf("%s has format %d, and this agentfold knows only %d; upgrade agentfold", name, f.Format, format)
	default:
		return f, nil
	}
	return nil, errors.Join(err, f.Close())
}

// Close closes the file.
func (f *File) Close() error { return f.archive.Close() }

// Restore sets a namespace up with the backup's content, within the limits of the server. It refuses a namespace that has
// been used, and leaves no streams if it fails later.
func (f *File) Restore(ctx context.Context, nc *nats.Conn, config store.Config) error {
	if config.Namespace != f.Namespace {
		return fmt.Errorf("the backup is of the namespace %q, and can be restored only under that name; pass --namespace %[1]s", f.Namespace)
	}
	st, err := store.Bind(nc, config.Namespace, config.Domain)
	if err != nil {
		return err
	}
	for _, stream := range st.Streams() {
		if info, err := st.Info(ctx, stream); err == nil && info.State.LastSeq > 0 {
			return fmt.Errorf(`the stream %s is in use, and a restore replaces nothing; restore to another server or data directory, `+
				`or stop the workers and delete the namespace's streams with "nats stream rm"`, stream)
		} else if err != nil && !errors.Is(err, store.ErrNotSetUp) {
			return err
		}
	}
	config.Partitions = f.Partitions
	if st, err = store.Ensure(ctx, nc, config); err != nil {
		return err
	}
	if err = f.replaceStreams(ctx, st); err == nil {
		err = f.finish(ctx, st)
	}
	if err != nil {
		for _, stream := range st.Streams() {
			err = errors.Join(err, st.DeleteStream(context.WithoutCancel(ctx), stream))
		}
	}
	return err
}

// replaceStreams puts the backup's streams in the place of empty ones, whose settings they take. The log is deleted first
// and restored last, so a restore that is killed never leaves events without their payloads.
func (f *File) replaceStreams(ctx context.Context, st *store.Store) error {
	log := st.NS.LogStream()
	var images []*store.Image
	for _, stream := range append([]string{log}, slices.DeleteFunc(st.Sources(), func(s string) bool { return s == log })...) {
		saved := f.Streams[stream]
		if saved == nil {
			return fmt.Errorf("the backup lacks the stream %s", stream)
		}
		empty, err := st.Info(ctx, stream)
		if err != nil {
			return err
		}
		if limit := empty.Config.MaxBytes; limit > 0 && saved.State.Bytes > uint64(limit) {
			return fmt.Errorf("the stream %s has %s, and its share of the account is %s; raise the account's storage limit",
				stream, humanize.IBytes(saved.State.Bytes), humanize.IBytes(uint64(limit)))
		}
		empty.Config.Metadata = saved.Config.Metadata
		images = append(images, &store.Image{Config: empty.Config, State: saved.State})
		if err := st.DeleteStream(ctx, stream); err != nil {
			return err
		}
	}
	for _, image := range slices.Backward(images) {
		if err := f.load(ctx, st, image); err != nil {
			return fmt.Errorf("restoring the stream %s, which needs a server no older than the backup's: %w", image.Config.Name, err)
		}
	}
	return nil
}

func (f *File) load(ctx context.Context, st *store.Store, image *store.Image) error {
	archive, err := f.archive.Open(image.Config.Name)
	if err != nil {
		return err
	}
	defer archive.Close()
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		compressor := s2.NewWriter(writer)
		_, err := io.Copy(compressor, archive)
		if err = errors.Join(err, compressor.Close()); err != nil {
			err = errors.New("the backup is damaged: " + err.Error()) // unwrapped, or it could pass for the archive's end
		}
		_ = writer.CloseWithError(err)
	}()
	return st.Load(ctx, image, reader)
}

// finish deletes the sessions that were deleted during the backup, and any projection's bucket that has outlived its log.
func (f *File) finish(ctx context.Context, st *store.Store) error {
	for session, deletion := range f.Deleted {
		event := envelope.Event{EventID: "delete:" + rand.Text(), Type: envelope.SessionDeleted, Payload: jsonx.Must(deletion)}
		if _, err := st.Append(ctx, session, event.EventID, event.AppendJSON(nil)); err != nil {
			return err
		}
	}
	listed, err := projections.List(ctx, st)
	for _, p := range listed {
		err = errors.Join(err, st.DeleteProjection(ctx, p))
	}
	return err
}
