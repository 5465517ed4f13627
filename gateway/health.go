package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"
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
	if s.ready != nil {
		return s.ready()
	}
	return nil
}
