package pool

import "github.com/agentfold/agentfold/envelope"

// Sender finds the epoch that is a sender's own: the newest among its events. A recording may also hold late events of
// earlier epochs. Those are fenced, but their sender is not. The zero value is ready.
type Sender struct {
	Epoch envelope.Epoch
	older map[envelope.Epoch]bool
}

// Note takes the sender's next event, and reports whether it is of the sender's own epoch. An event that was exported from
// another log never is.
func (s *Sender) Note(e *envelope.Event) (own bool) {
	if e.Epoch.IsZero() || !e.LoggedAt.IsZero() || e.Type == envelope.Invalid {
		return false
	}
	if e.Epoch == s.Epoch {
		return true
	}
	newest, wasNumbered := s.Epoch.Number()
	if n, numbered := e.Epoch.Number(); s.older[e.Epoch] || numbered && wasNumbered && n < newest {
		return false
	}
	if !s.Epoch.IsZero() {
		if s.older == nil {
			s.older = map[envelope.Epoch]bool{}
		}
		s.older[s.Epoch] = true
	}
	s.Epoch = e.Epoch
	return true
}
