package gateway

import (
	"context"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
)

const (
	probeInterval = time.Second
	probeTimeout  = 3 * time.Second
)

// natsHealth is what viewers are told about NATS. It never changes; a new one replaces it.
type natsHealth struct {
	fault    string        // empty if all is well
	replaced chan struct{} // closed once there is a newer one
}

// frame returns the data of a stream's health event.
func (h *natsHealth) frame() []byte {
	if h.fault == "" {
		return []byte("{}")
	}
	return jsonx.Must(map[string]*httpError{"error": {Code: "nats_unavailable", Message: h.fault}})
}

// watchNATS keeps s.nats current until the gateway stops. A stream rides out an outage in silence, so without this a
// viewer could not tell one from a quiet session.
func (s *Server) watchNATS() {
	for retry.Sleep(s.running, probeInterval) == nil {
		if fault, old := s.probeNATS(), s.nats.Load(); fault != old.fault && s.running.Err() == nil {
			s.nats.Store(&natsHealth{fault, make(chan struct{})})
			close(old.replaced)
		}
	}
}

func (s *Server) probeNATS() (fault string) {
	if !s.client.Conn().IsConnected() {
		return "the gateway has lost its connection to NATS"
	}
	if s.viewers.Load() == 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(s.running, probeTimeout)
	defer cancel()
	if _, err := eventlog.Info(ctx, s.store); err != nil {
		return "NATS does not answer the gateway"
	}
	return ""
}
