package fleet

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/subjects"
)

// Heartbeats travel on core NATS, which needs no leader: they go on through an election.
const (
	beatEvery   = 250 * time.Millisecond
	missedBeats = 6 // a worker that misses this many is gone
	rollCall    = 100 * time.Millisecond
)

// Member is one worker's presence in the fleet.
type Member struct {
	Conn       *nats.Conn
	Namespace  subjects.Namespace
	Projection subjects.Projection // zero for a built-in worker
	// Self describes the worker as it is now. It must not block.
	Self func() Heartbeat
	// Changed receives the sorted ids of all workers, this one included, at the start and after every change. It must
	// not block.
	Changed func(ids []string)
}

// Run takes part until ctx ends, and then says goodbye, so that the others need not wait for missed heartbeats.
func (m Member) Run(ctx context.Context) error {
	present, err := AskProjection(ctx, m.Conn, m.Namespace, m.Projection, rollCall)
	if err != nil {
		return err
	}
	incoming := make(chan *nats.Msg, 1024)
	heartbeats := subject(m.Namespace, m.Projection, kindHeartbeat)
	for _, subject := range []string{heartbeats, subject(m.Namespace, m.Projection, kindRollCall)} {
		sub, err := m.Conn.ChanSubscribe(subject, incoming)
		if err != nil {
			return err
		}
		defer sub.Unsubscribe() //nolint:errcheck // it fails only on a closed connection
	}

	self := m.Self().ID
	others := roster{}
	for _, beat := range present {
		others.hear(beat)
	}
	announce := func() {
		ids := append(slices.Collect(maps.Keys(others)), self)
		slices.Sort(ids)
		m.Changed(ids)
	}
	m.say(heartbeats, false)
	announce()

	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			m.say(heartbeats, true)
			_ = m.Conn.FlushTimeout(time.Second) // if the goodbye is lost, the missed heartbeats say the same
			return nil
		case <-ticker.C:
			if m.Conn.IsClosed() {
				return nats.ErrConnectionClosed
			}
			m.say(heartbeats, false)
			if m.Conn.IsConnected() && others.age() {
				announce()
			}
		case msg := <-incoming:
			if msg.Subject != heartbeats {
				m.say(msg.Reply, false)
			} else if beat, ok := parseHeartbeat(msg.Data); ok && beat.ID != self && others.hear(beat) {
				announce()
			}
		}
	}
}

// say sends nothing while disconnected: the client would deliver it late, as if it were news.
func (m Member) say(subject string, leaving bool) {
	if subject != "" && m.Conn.IsConnected() {
		beat := m.Self()
		beat.Leaving = leaving
		_ = m.Conn.Publish(subject, jsonx.Must(beat)) // the next heartbeat is the retry
	}
}

// roster counts the heartbeats that each worker has missed. It counts this worker's own beats and not the clock, so
// that one which was frozen or cut off does not come back believing that all the others died.
type roster map[string]int

func (r roster) hear(beat Heartbeat) (changed bool) {
	_, known := r[beat.ID]
	if beat.Leaving {
		delete(r, beat.ID)
		return known
	}
	r[beat.ID] = 0
	return !known
}

func (r roster) age() (changed bool) {
	for id := range r {
		if r[id]++; r[id] > missedBeats {
			delete(r, id)
			changed = true
		}
	}
	return changed
}
