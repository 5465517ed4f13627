package consumer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// A replay needs no ownership, so any worker answers any session's. These bounds keep replays from crowding out commits.
const (
	replayers             = 4
	replayQueue           = 1024
	replayPatience        = 30 * time.Second
	maxReplayRequestBytes = 16 << 10
)

// answerReplays serves the Sync subjects until ctx ends.
func (w *Worker) answerReplays(ctx context.Context) error {
	var pager replay.Pager
	requests := make(chan *nats.Msg, replayQueue)
	sub, err := w.conn.QueueSubscribe(w.opened.NS.AllSyncs(), "workers", func(msg *nats.Msg) {
		switch {
		case msg.Reply == "":
		case len(msg.Data) > maxReplayRequestBytes:
			refuse(msg, "too_large", fmt.Sprintf("a replay request may have at most %d KiB", maxReplayRequestBytes>>10))
		case len(requests) == cap(requests): // only this goroutine sends
			refuse(msg, "unavailable", "too many replays are waiting; ask again in a moment")
		default:
			requests <- msg
		}
	})
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	for range replayers {
		wg.Go(func() {
			for {
				select {
				case msg := <-requests:
					w.replay(ctx, &pager, msg)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	<-ctx.Done()
	_ = sub.Unsubscribe() // it fails only on a closed connection
	wg.Wait()
	for len(requests) > 0 {
		refuse(<-requests, "unavailable", stopping)
	}
	return nil
}

const stopping = "the worker is stopping; ask again"

func (w *Worker) replay(ctx context.Context, pager *replay.Pager, msg *nats.Msg) {
	w.metrics.replays.Inc()
	session := w.opened.NS.Session(msg.Subject)
	if err := subjects.CheckSession(session); err != nil {
		refuse(msg, "bad_request", err.Error())
		return
	}
	var request struct {
		snapshot.ReplayRequest
		replay.ValuesRequest
	}
	if body := bytes.TrimSpace(msg.Data); len(body) > 0 && (jsonx.Unmarshal(body, &request) != nil || request.LastSeq < 0 || request.Limit < 0 || request.Offset < 0) {
		refuse(msg, "bad_request", `a replay request is a JSON object such as {"lastSeq": 41, "epoch": 2} or {"cursor": "…"}, with no negative number`)
		return
	}
	patient, cancel := context.WithTimeout(ctx, replayPatience)
	defer cancel()
	err := recoverPanic(func() (err error) {
		var reply any
		if len(request.Refs) > 0 {
			reply, err = replay.Values(patient, w.opened, session, request.ValuesRequest, int(w.conn.MaxPayload()))
		} else {
			reply, err = pager.Page(patient, w.opened, session, request.ReplayRequest)
		}
		if err != nil {
			return err
		}
		return msg.Respond(jsonx.Must(reply))
	})
	switch {
	case err == nil:
	case ctx.Err() != nil:
		refuse(msg, "unavailable", stopping)
	case errors.Is(err, snapshot.ErrBadCursor):
		refuse(msg, "bad_cursor", err.Error())
	case errors.Is(err, snapshot.ErrDamaged):
		refuse(msg, "damaged", err.Error())
	case errors.Is(err, snapshot.ErrNewer):
		refuse(msg, "newer_format", err.Error())
	case errors.Is(err, nats.ErrMaxPayload):
		refuse(msg, "too_large", `the page does not fit this server's max_payload; ask with a lower "limit"`)
	default:
		refuse(msg, "unavailable", err.Error())
	}
}

func refuse(msg *nats.Msg, code, message string) {
	// A caller that gets no answer times out, and asks again.
	_ = msg.Respond(jsonx.Must(map[string]map[string]string{"error": {"code": code, "message": message}}))
}
