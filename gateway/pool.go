package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/subjects"
)

// Work is taken in two steps, so that either can be repeated on any gateway: findWork changes nothing, and a claim has an
// id that its sender chose.

const (
	// longestWait is within the read timeouts of common proxies.
	longestWait = 25 * time.Second
	// verdictWait is how long a request waits for a worker's verdict on its claim.
	verdictWait = 5 * time.Second
)

// findWork waits for a prompt or an answer that can be claimed.
func (s *Server) findWork(c *call) error {
	request := struct {
		Prefix   string   `json:"prefix"`
		Sessions []string `json:"sessions"`
		WaitMs   int64    `json:"waitMs"`
	}{WaitMs: longestWait.Milliseconds()}
	if err := c.decode(&request, maxInputBody); err != nil {
		return err
	}
	if request.WaitMs < 1 || request.WaitMs > longestWait.Milliseconds() {
		return badRequest(`"waitMs" must be a whole number from 1 to %d`, longestWait.Milliseconds())
	}
	scope, err := c.narrowScope(subjects.Scope{Prefix: request.Prefix, Sessions: request.Sessions})
	if err != nil {
		return err
	}
	c.cancelOnStop()
	ctx, cancel := context.WithTimeout(c.ctx, time.Duration(request.WaitMs)*time.Millisecond)
	defer cancel()
	var reply struct {
		Item *envelope.InboxItem `json:"item,omitempty"`
	}
	if item, err := pool.Next(ctx, s.store, scope); err == nil {
		reply.Item = &item
	} else if ctx.Err() == nil || c.ctx.Err() != nil {
		return err
	}
	return c.json(http.StatusOK, reply)
}

// narrowScope returns a scope that the token covers, or the token's own if it is empty.
func (c *call) narrowScope(scope subjects.Scope) (subjects.Scope, error) {
	granted := c.grant.Scope
	if scope.Prefix == "" && scope.Sessions == nil {
		return granted, nil
	}
	if scope.Prefix == "" && len(scope.Sessions) == 0 {
		return scope, badRequest(`"sessions" is empty; leave it out to serve all of the token's sessions`)
	}
	if granted.Sessions = nil; scope.Prefix != "" && !granted.Covers(scope.Prefix) {
		return scope, errorf(http.StatusForbidden, "forbidden", "the token is not for this prefix")
	}
	for _, session := range scope.Sessions {
		if err := c.checkSession(session); err != nil {
			return scope, err
		}
	}
	return scope, nil
}

// claim claims one prompt or answer, and replies with where its holder starts to read the inbox.
func (s *Server) claim(c *call) error {
	var request struct {
		ClaimID     string             `json:"claimId"`
		Epoch       envelope.Epoch     `json:"epoch"`
		RuntimeID   string             `json:"runtimeId"`
		LeaseMs     int32              `json:"leaseMs"`
		MaxAttempts int                `json:"maxAttempts"`
		Serial      bool               `json:"serial"`
		Item        envelope.InboxItem `json:"item"`
	}
	if err := c.decode(&request, 4*maxInputBody); err != nil {
		return err
	}
	item, lease := request.Item, time.Duration(request.LeaseMs)*time.Millisecond
	switch {
	case request.ClaimID == "" || request.Epoch.IsZero() || request.RuntimeID == "":
		return badRequest(`a claim needs a "claimId", an "epoch" and a "runtimeId"`)
	case item.TurnID == "" || item.Kind != envelope.InboxPrompt && item.Kind != envelope.InboxAnswer || item.SessionID != c.session:
		return badRequest(`"item" must be a prompt or an answer of this session, as /v1/work or the inbox gave it`)
	case lease != 0 && lease < pool.MinLease || request.MaxAttempts < 0:
		return badRequest(`"leaseMs" must be at least %d, and "maxAttempts" at least 1`, pool.MinLease.Milliseconds())
	}
	ctx, cancel := context.WithTimeout(c.ctx, verdictWait)
	defer cancel()
	runtime := pool.Runtime{ID: request.RuntimeID, Epoch: request.Epoch, Lease: lease, MaxAttempts: request.MaxAttempts, ClaimID: request.ClaimID, Serial: request.Serial}
	won, err := pool.TryClaim(ctx, s.store, runtime, item)
	if errors.Is(err, pool.ErrUndecided) {
		return errorf(http.StatusServiceUnavailable, "undecided", "%v; then send the same claim again", pool.ErrUndecided)
	} else if err != nil {
		return err
	}
	// The holder reads on from the item. This may be the repeat of a claim, and a cancel may have come between the two.
	reply := struct {
		AfterSeq uint64 `json:"afterSeq"`
		Since    int64  `json:"since"`
	}{AfterSeq: cmp.Or(item.Seq, won.Seq)}
	reply.Since = max(min(item.At.UnixMilli(), time.Now().UnixMilli())-pool.ClockSkew.Milliseconds(), 0)
	return c.json(http.StatusOK, reply)
}

func (s *Server) epoch(c *call) error {
	return c.result(s.client.Epoch(c.ctx, c.session))
}

func (s *Server) history(c *call) error {
	if err := c.refuseIfFenced(false); err != nil {
		return err
	}
	messages, err := s.client.History(c.ctx, c.session, c.query.Get("threadId"))
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, struct {
		Messages []client.Message `json:"messages"`
	}{messages})
}
