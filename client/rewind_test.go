package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/projection"
)

func TestARewindStopsAPoolsTurnAndLeavesTheEarlierVersionReadable(t *testing.T) {
	d := deploy(t)
	d.replica(client.Pool{}, func(ctx context.Context, turn *client.Turn) error {
		if turn.Prompt != "France" {
			history, err := turn.History(ctx)
			return errors.Join(err, turn.Text(ctx, fmt.Sprintf("%s sees %d message", turn.Prompt, len(history))))
		}
		for range 20 { // so that some of it is in pages
			_ = errors.Join(turn.Text(ctx, strings.Repeat("Paris ", 300)), turn.EndMessage(ctx))
		}
		_ = turn.Text(ctx, "last")
		<-ctx.Done()
		return errors.Join(turn.Text(context.WithoutCancel(ctx), " words"), ctx.Err())
	})
	d.prompt("s", "France")
	before := d.until("s", func(s projection.State) bool { return slices.Contains(said(s), "last") })
	cursor := must(d.client.Head(d.ctx, "s"))(t).Cursor

	st := d.store()
	rewind := fmt.Sprintf(`{"eventId":"edit","type":"rewind.requested","payload":{"fromEventId":%q,"text":"Spain"}}`, before.Messages[0].SourceEventID)
	d.ok(st.Conn.Publish(st.NS.Events("s"), []byte(rewind)))
	if got := said(d.untilTurns("s", projection.Completed)); !slices.Equal(got, []string{"Spain sees 1 message"}) {
		t.Errorf("it says %.40q", got)
	}
	now := must(sessions.Current(d.ctx, st, "s", nil))(t)
	if got := said(must(replay.StateAt(d.ctx, now, cursor, time.Time{}))(t).State); !slices.Equal(got, said(before)) {
		t.Errorf("at the earlier cursor it says %.40q", got)
	}
}
