package replay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
)

// Export writes a session's whole log as JSON Lines, as client.Export describes. now is the session as of the log's end.
func Export(ctx context.Context, st *store.Store, now *sessions.Fold, w io.Writer) error {
	session := now.Head().SessionID
	var (
		decoder envelope.Decoder
		line    []byte
	)
	out := bufio.NewWriterSize(w, 64<<10)
	deletedAt := now.Projector().Overview().DeletedAt
	at, found := now.Coverage(), int64(0)
	err := eventlog.Read(ctx, st, session, max(deletedAt, 1)-1, func(m envelope.Message) error {
		if m.Seq <= at.Seq {
			found++
		}
		for _, e := range decoder.Events(m) {
			switch {
			case e.Type == envelope.SessionDeleted:
				continue
			case e.PayloadRef == "":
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
			if _, err := out.Write(append(line, '\n')); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && (at.Partial || found < at.Messages) {
		err = fmt.Errorf(`%w, so this is not all of it; "agentfold get --json" prints what its snapshot holds`, snapshot.ErrTrimmed)
	}
	return errors.Join(err, out.Flush())
}
