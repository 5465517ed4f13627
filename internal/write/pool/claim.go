// Package pool gets work for runtimes. A runtime claims a prompt, or the answer to a durable request, by an event in the
// session's log. The fold accepts the first claim, and a worker announces its verdict. An offer says which claim would win
// at one place in the log, so one that is repeated or out of date does no harm.
package pool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// The verdicts on a claim that did not win.
var (
	ErrTaken  = errors.New("another runtime has claimed it, or it was cancelled")
	ErrBusy   = errors.New("the session is busy")
	ErrFenced = errors.New("fenced: another runtime has opened it, or it was deleted")
)

// Lost reports whether an error is one of those verdicts.
func Lost(err error) bool {
	return errors.Is(err, ErrTaken) || errors.Is(err, ErrBusy) || errors.Is(err, ErrFenced)
}

// ErrUndecided is wrapped by the error of a claim that was sent, but whose verdict was not heard. It may have won. Its
// runtime must give up its lease, or let that run out, so that the turn is interrupted.
var ErrUndecided = errors.New("no verdict on the claim came; check that a worker is running")

// MinLease is the shortest lease that a runtime may ask for.
const MinLease = 100 * time.Millisecond

// VerdictGrace is how long a claim that was sent is seen through after its caller's context has ended.
const VerdictGrace = 3 * time.Second

// Runtime is who makes a claim. The turn's events must carry its ID and Epoch.
type Runtime struct {
	ID    string
	Epoch envelope.Epoch
	Lease time.Duration // the default is 15 s
	// MaxAttempts above 1 lets the turn run again if it is interrupted.
	MaxAttempts int
	// Serial makes the session busy for this runtime also while a turn of its own is running.
	Serial bool
	// ClaimID, if set, names the claim of a TryClaim. Calling that again with it gives a claim that has won its verdict again.
	ClaimID string
}

// Claim is a claim that has won.
type Claim struct {
	Runtime Runtime
	Item    envelope.InboxItem // a prompt, or the answer with which the turn resumes
	Seq     uint64             // the claim's place in the log
	// Since, if set, is a time before which the inbox has nothing for the claim's holder.
	Since time.Time
}

// TryClaim claims a prompt or an answer once. It returns ErrTaken, ErrBusy or ErrFenced unless the claim wins.
func TryClaim(ctx context.Context, st *store.Store, runtime Runtime, item envelope.InboxItem) (*Claim, error) {
	return (&claimant{st: st, runtime: runtime, item: item}).claim(ctx, false)
}

// AwaitClaim is TryClaim, but waits for as long as the session is busy.
func AwaitClaim(ctx context.Context, st *store.Store, runtime Runtime, item envelope.InboxItem) (*Claim, error) {
	return (&claimant{st: st, runtime: runtime, item: item}).claim(ctx, true)
}

// claimant makes the claims of one runtime for one item.
type claimant struct {
	st      *store.Store
	runtime Runtime
	item    envelope.InboxItem
	// winsAfter, if set, is the sequence up to which an offer had folded the session. A claim that the log stores directly
	// after that has won, so the server's acknowledgement is its verdict.
	winsAfter uint64
	notices   chan envelope.Notice
}

func (c *claimant) claim(ctx context.Context, wait bool) (*Claim, error) {
	item := c.item
	if item.Kind != envelope.InboxPrompt && item.Kind != envelope.InboxAnswer {
		return nil, fmt.Errorf("only a prompt or an answer can be claimed, and this is a %q", item.Kind)
	}
	c.runtime.Lease, c.notices = cmp.Or(c.runtime.Lease, projection.DefaultLease), make(chan envelope.Notice, 64)
	stop, err := Notices(c.st, item.SessionID, func(notice envelope.Notice) {
		select {
		case c.notices <- notice:
		default: // the claim is sent again if this was its verdict
		}
	})
	if err != nil {
		return nil, err
	}
	defer stop()
	for pauses := 0; ; pauses++ {
		seq, err := c.decide(ctx)
		if err == nil {
			item.Attempt = max(item.Attempt, 1)
			return &Claim{Runtime: c.runtime, Item: item, Seq: seq}, nil
		}
		if !wait || !errors.Is(err, ErrBusy) {
			return nil, err
		}
		pause := retry.Backoff{Min: time.Second, Max: 30 * time.Second}
		if c.runtime.Serial { // no notice tells of the end of its own turn while background work goes on
			pause.Max = 5 * time.Second
		}
		c.awaitChange(ctx, pause.Delay(pauses))
	}
}

func (c *claimant) newEvent() *envelope.Event {
	payload := struct {
		TTL         int64  `json:"ttlMs"`
		Attempt     int    `json:"attempt,omitzero"`
		MaxAttempts int    `json:"maxAttempts,omitzero"`
		Serial      bool   `json:"serial,omitzero"`
		AnswerID    string `json:"answerId,omitempty"`
	}{TTL: c.runtime.Lease.Milliseconds(), Attempt: c.item.Attempt, MaxAttempts: c.runtime.MaxAttempts, Serial: c.runtime.Serial}
	if c.item.Kind == envelope.InboxAnswer {
		payload.AnswerID = c.item.ID
	}
	return &envelope.Event{
		Type: envelope.TurnClaimed, EventID: "claim-" + cmp.Or(c.runtime.ClaimID, newLabel()), RuntimeID: c.runtime.ID, Epoch: c.runtime.Epoch,
		ThreadID: c.item.ThreadID, TurnID: c.item.TurnID, ActionID: c.item.ActionID, Payload: jsonx.Must(&payload),
	}
}

func newLabel() string { return rand.Text()[:13] }

// decide sends one claim, again and again until its verdict comes. Each repeat renews the lease of a claim that has won.
func (c *claimant) decide(caller context.Context) (seq uint64, err error) {
	if caller.Err() != nil {
		return 0, context.Cause(caller)
	}
	e, lease := c.newEvent(), c.runtime.Lease
	if err := e.Check(); err != nil {
		return 0, fmt.Errorf("%w: %w", envelope.ErrInvalidEvent, err)
	}
	ctx, release := syncx.Linger(caller, VerdictGrace)
	defer release()

	// The lease is sure to have lasted without a break from the send at the sequence unbroken until leaseEnd. A verdict
	// from before a break is void: this process may have been frozen, and the session may have gone on without it.
	var unbroken uint64
	var leaseEnd time.Time
	for sends := 0; ctx.Err() == nil; sends++ {
		sent := time.Now()
		at, won, err := c.send(ctx, e)
		if errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrConflict) || ctx.Err() != nil {
			continue
		} else if err != nil {
			return 0, fmt.Errorf("claiming the turn: %w", err)
		}
		if seq = cmp.Or(seq, at); time.Now().After(leaseEnd) {
			unbroken = at
		}
		leaseEnd = sent.Add(lease)
		verdict := envelope.ClaimWon
		if !won {
			patience := min(retry.Backoff{Min: 500 * time.Millisecond, Max: 5 * time.Second}.Delay(sends), lease/3)
			verdict = c.await(ctx, patience, func(n envelope.Notice) bool {
				return n.Claim == e.EventID && (n.Verdict != envelope.ClaimWon || n.Seq >= unbroken)
			}).Verdict
		}
		switch verdict {
		case envelope.ClaimWon:
			if time.Until(leaseEnd) > lease/2 {
				return seq, nil
			}
		case envelope.ClaimTaken:
			return 0, fmt.Errorf("the turn %q: %w", c.item.TurnID, ErrTaken)
		case envelope.ClaimBusy:
			return 0, ErrBusy
		case envelope.ClaimFenced:
			return 0, Fenced(c.item.SessionID)
		}
	}
	return 0, fmt.Errorf("%w (%w)", context.Cause(caller), ErrUndecided)
}

// send appends a claim, and reports whether it is known to have won. Only the first send can use winsAfter, and it returns
// store.ErrConflict if the session has gone on since.
func (c *claimant) send(ctx context.Context, e *envelope.Event) (seq uint64, won bool, err error) {
	after := c.winsAfter
	if c.winsAfter = 0; after > 0 {
		seq, err = c.st.AppendAfter(ctx, c.item.SessionID, after, e.AppendJSON(nil))
	} else {
		seq, err = c.st.Append(ctx, c.item.SessionID, "", e.AppendJSON(nil))
	}
	return seq, after > 0, err
}

// awaitChange waits until another claim has won or the session has become free, or for at most a time.
func (c *claimant) awaitChange(ctx context.Context, patience time.Duration) {
	c.await(ctx, patience, func(n envelope.Notice) bool { return n.Claim == "" || n.Verdict == envelope.ClaimWon })
}

// await returns the first notice that fits, or the zero Notice if none comes in time.
func (c *claimant) await(ctx context.Context, patience time.Duration, fits func(envelope.Notice) bool) envelope.Notice {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		select {
		case notice := <-c.notices:
			if fits(notice) {
				return notice
			}
		case <-timer.C:
			return envelope.Notice{}
		case <-ctx.Done():
			return envelope.Notice{}
		}
	}
}
