package replay

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/files"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
)

// Export writes a session's whole log as JSON Lines, as client.Export describes. now is the session as of the log's end.
func Export(ctx context.Context, st *store.Store, now *sessions.Fold, w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	err := EachExported(ctx, st, now, envelope.Position{Seq: math.MaxUint64}, func(_ *envelope.Event, line []byte) error {
		_, err := out.Write(append(line, '\n'))
		return err
	})
	return errors.Join(err, out.Flush())
}

// EachExported calls fn with each event that Export writes, and its line, through the event at a sequence and index.
func EachExported(ctx context.Context, st *store.Store, now *sessions.Fold, through envelope.Position, fn func(e *envelope.Event, line []byte) error) error {
	session := now.Head().SessionID
	var (
		decoder envelope.Decoder
		line    []byte
		fence   string
	)
	stored := files.Exporter{Store: st, Session: session}
	at, found, ended := now.Coverage(), int64(0), false
	deletedAt := now.Projector().Overview().DeletedAt
	err := eventlog.Read(ctx, st, session, max(deletedAt, 1)-1, func(m envelope.Message) error {
		if ended = m.Seq > through.Seq; ended {
			return store.Stop
		}
		if m.Seq <= at.Seq {
			found++
		}
		for index, e := range decoder.Events(m) {
			switch {
			case m.Seq == through.Seq && index > through.Index:
				continue
			case e.Type == envelope.SessionDeleted:
				if m.Seq == deletedAt {
					fence = jsonx.Value(e.Payload).Object().Text("fence")
				}
				continue
			case e.Type == envelope.FileStored && !files.MayBeInline(e): // its file comes before the event that needs it
				continue
			case fence != "" && e.Epoch.String() == fence && e.LoggedAt.IsZero(): // only the deletion kept it from applying
				continue
			case e.Epoch.String() == fence:
				fence = ""
			}
			switch e.PayloadRef {
			case "":
				line = decoder.Export(line[:0], m)
			default:
				if err := inline(ctx, st, session, e); err != nil {
					return err
				}
				if e.LoggedAt.IsZero() {
					e.LoggedAt = m.Time
				}
				line = e.AppendJSON(line[:0])
			}
			err := stored.Before(ctx, e, func(file *envelope.Event) error {
				file.LoggedAt = cmp.Or(e.LoggedAt, m.Time)
				return fn(file, file.AppendJSON(nil))
			})
			if err != nil {
				return err
			}
			if err := fn(e, line); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && (at.Partial || !ended && found < at.Messages) {
		err = fmt.Errorf(`%w, so this is not all of it; "agentfold get --json" prints what its snapshot holds`, snapshot.ErrTrimmed)
	}
	return err
}
