package gateway

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/worker/ops"
)

var statusOK = []byte(`{"status":"ok"}`)

// health fails only when a restart would help, so not during a NATS outage.
func (s *Server) health(c *call) error {
	if s.client.Conn().IsClosed() {
		return errorf(http.StatusServiceUnavailable, "unhealthy", "the connection to NATS is closed for good; restart the gateway")
	}
	c.send(http.StatusOK, statusOK)
	return nil
}

func (s *Server) readiness(c *call) error {
	if err := s.checkReady(c.ctx); err != nil {
		return errorf(http.StatusServiceUnavailable, "not_ready", "%v", err)
	}
	c.send(http.StatusOK, statusOK)
	return nil
}

func (s *Server) checkReady(ctx context.Context) error {
	switch {
	case s.running.Err() != nil:
		return errStopping
	case !s.client.Conn().IsConnected():
		return errors.New("not connected to NATS")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := s.store.RecentLog(ctx, time.Second); err != nil {
		return errors.New("JetStream does not answer for the log")
	}
	if s.sessions.Wait(ctx) != nil {
		return errors.New("the session list is not loaded")
	}
	if s.config.Ready != nil {
		return s.config.Ready()
	}
	return nil
}

// statusCache shares one result among all who poll, because reading it asks every worker and reads every summary.
type statusCache struct {
	mu     sync.Mutex
	status *ops.Status
	err    error
	at     time.Time
}

func (s *Server) getStatus(c *call) error {
	const freshFor, timeout = time.Second, 10 * time.Second
	shared := &s.status
	shared.mu.Lock()
	if time.Since(shared.at) > freshFor {
		ctx, cancel := context.WithTimeout(s.running, timeout)
		shared.status, shared.err = ops.ReadStatus(ctx, s.store)
		shared.at = time.Now()
		cancel()
	}
	status, err := shared.status, shared.err
	shared.mu.Unlock()
	return c.result(status, err)
}

func (s *Server) me(c *call) error { return c.json(http.StatusOK, c.grant) }
