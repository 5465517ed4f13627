package gateway

import (
	"encoding/json"
	"net/http"

	"golang.org/x/sync/errgroup"
)

const (
	maxBatches = 1000
	// batchesAtOnce is how many of a request's sessions wait for the log at a time.
	batchesAtOnce = 64
)

// batchResult is what publishing to one session would have answered.
type batchResult struct {
	Status int `json:"status"`
	receipt
}

// publishBatches stores a batch for each of several sessions, so that a busy runtime needs few requests. Each succeeds or
// fails by itself.
func (s *Server) publishBatches(c *call) error {
	var request struct {
		Batches []struct {
			SessionID string          `json:"sessionId"`
			Events    json.RawMessage `json:"events"`
		} `json:"batches"`
	}
	if err := c.decode(&request, maxBatchBytes); err != nil {
		return err
	}
	if n := len(request.Batches); n == 0 || n > maxBatches {
		return badRequest(`"batches" must be a list of 1 to %d objects, each with "sessionId" and "events"`, maxBatches)
	}
	results := make([]batchResult, len(request.Batches))
	// A session may have several batches. They are stored in order and together, since each message costs a round trip.
	bySession := map[string][]int{}
	for i, batch := range request.Batches {
		if len(batch.Events) == 0 || batch.Events[0] != '[' {
			return badRequest(`batch %d needs a list of "events"`, i+1)
		}
		bySession[batch.SessionID] = append(bySession[batch.SessionID], i)
	}
	var group errgroup.Group
	group.SetLimit(batchesAtOnce)
	for session, indexes := range bySession {
		group.Go(func() error {
			var bodies [][]byte
			for _, i := range indexes {
				bodies = append(bodies, request.Batches[i].Events)
			}
			var stored []*batch
			err := c.checkSession(session)
			if err == nil {
				stored, err = s.storeBatches(c.ctx, session, "", bodies...)
			}
			for n, i := range indexes {
				var result receipt
				if err == nil {
					result = stored[n].receipt
				} else if result.Error = classify(err); result.Error == nil {
					return err
				}
				results[i] = batchResult{result.status(), result}
			}
			return c.ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return c.json(http.StatusOK, struct {
		Results []batchResult `json:"results"`
	}{results})
}
