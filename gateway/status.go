package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/worker/ops"
)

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
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, status)
}

func (s *Server) me(c *call) error { return c.json(http.StatusOK, c.grant) }
