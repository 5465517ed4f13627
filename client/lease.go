package client

import (
	"fmt"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const (
	defaultLease = 15 * time.Second
	minLease     = 100 * time.Millisecond
)

func leaseEvent(ttl time.Duration) *envelope.Event {
	return &envelope.Event{Type: envelope.LeaseRenewed, Payload: fmt.Appendf(nil, `{"ttlMs":%d}`, ttl.Milliseconds())}
}

// keepLease sees to it that a renewal is due whenever work is open. It needs the lock.
func (s *Session) keepLease() {
	if s.renewal == nil && s.work.any() {
		s.renewal = time.AfterFunc(s.lease/3-time.Since(s.lastEvent), s.renew)
	}
}

// renew publishes only after a third of the lease in silence: any event renews it, and an idle session needs none.
func (s *Session) renew() {
	p := s.pub
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s.renewal = nil; {
	case p.closed != nil || !s.work.any():
	case time.Since(s.lastEvent) < s.lease/3:
		s.keepLease()
	case p.acked.events < p.accepted.events: // an outage or the throttle; what is waiting will renew the lease when it arrives
		s.lastEvent = time.Now()
		s.keepLease()
	default:
		_ = s.enqueue(false, leaseEvent(s.lease)) // it fails only if the client is closed
	}
}

// openWork knows whether a runtime may have work open. It errs towards yes, which costs only renewals; a wrong no would
// let a living runtime be declared lost.
type openWork struct {
	// holders are the turns, subagents and the like that have not ended, each with the turn whose failure ends it too.
	holders map[holder]string
	turns   int
	// loose is set for good by work outside any holder, since only the fold can tell when that ends.
	loose bool
}

type holder struct{ family, id string }

func (w *openWork) any() bool { return w.loose || len(w.holders) > 0 }

func (w *openWork) note(e *envelope.Event) {
	family, verb, _ := strings.Cut(e.Type, ".")
	ends := verb == "completed" || verb == "failed" || verb == "canceled" || verb == "cancelled" || verb == "result" ||
		verb == "resolved" || verb == "expired"
	h := holder{family: family}
	switch family {
	case "turn":
		h.id = e.TurnID
	case "subagent":
		h.id = e.SubagentID
	case "worker":
		h.id = e.WorkerID
	case "run":
		h.id = e.RunID
	case "task", "job":
		h.id = e.TaskID
	case "lease", "session", "state", "metrics", "runtime", "artifact", "evidence", "handoff", "review", "context", "history":
		return
	default:
		w.loose = w.loose || !ends && !w.holds(e)
		return
	}
	if h.id == "" && len(e.Payload) > 0 {
		h.id = jsonx.Value(e.Payload).Object().Text(family+"Id", "taskId")
	}
	_, known := w.holders[h]
	switch {
	case ends && known:
		w.close(h, verb != "completed")
	case !ends && !known:
		w.open(h, e)
	}
}

func (w *openWork) holds(e *envelope.Event) bool {
	h := holder{"turn", e.TurnID}
	if e.SubagentID != "" {
		h = holder{"subagent", e.SubagentID}
	} else if e.TurnID == "" {
		return w.turns > 0
	}
	_, open := w.holders[h]
	return open
}

func (w *openWork) open(h holder, e *envelope.Event) {
	if w.holders == nil {
		w.holders = map[holder]string{}
	}
	w.holders[h] = ""
	if h.family == "turn" {
		w.turns++
	} else if e.Type == envelope.SubagentStarted && e.PayloadRef == "" && !jsonx.Value(e.Payload).Object().Get("background").True() {
		w.holders[h] = e.TurnID
	}
}

func (w *openWork) close(h holder, failed bool) {
	delete(w.holders, h)
	if h.family != "turn" {
		return
	}
	w.turns--
	for other, turn := range w.holders {
		if failed && turn != "" && turn == h.id {
			delete(w.holders, other)
		}
	}
}
