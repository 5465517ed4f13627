package client

import (
	"context"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/fork"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// SessionEdit changes how a session is listed. A nil field stays as it is.
type SessionEdit struct {
	// Title has at most 200 bytes. It stands in place of the runtime's title, until an empty one brings that back.
	Title    *string `json:"title,omitempty"`
	Pinned   *bool   `json:"pinned,omitempty"`
	Archived *bool   `json:"archived,omitempty"`
	// Labels replaces the labels: at most 32, of up to 64 bytes each.
	Labels *[]string `json:"labels,omitempty"`
	By     string    `json:"by,omitempty"`
}

// EditSession renames, pins, archives or labels a session, and returns its summary. None of that counts as activity.
func (c *Client) EditSession(ctx context.Context, session string, edit SessionEdit) (*snapshot.Summary, error) {
	if edit.Labels != nil && *edit.Labels == nil {
		edit.Labels = &[]string{}
	}
	if _, err := c.existing(ctx, session); err != nil {
		return nil, err
	}
	e := envelope.Event{Type: envelope.SessionEdited, EventID: nonce()}
	outcome, err := c.submit(ctx, session, &e, edit, func(*projection.Outcome) {})
	if err != nil {
		return nil, err
	}
	now, err := c.existing(ctx, session)
	switch {
	case err != nil:
		return nil, err
	case outcome.Verdict != projection.Applied:
		return nil, fmt.Errorf("%w: %s", ErrInvalidEvent, outcome.Reason)
	}
	return new(now.Summary()), nil
}

// Why Fork refuses.
var (
	ErrSessionExists = fork.ErrExists
	ErrNoMessage     = fork.ErrNoMessage
)

// ForkOptions tune Fork.
type ForkOptions struct {
	// At is a cursor of the source, or the id of one of its messages or turns. The fork then ends with that prompt, or with
	// the turn of any other message. By default it has the whole history.
	At string
	By string
}

// Fork starts the session target with a copy of source's history. The fork appears whole or not at all, starts at zero cost,
// runs none of the prompts that it has copied, and does not depend on its source.
func (c *Client) Fork(ctx context.Context, source, target string, o ForkOptions) error {
	st, err := c.openFor(ctx, target)
	if err != nil {
		return err
	}
	now, err := c.existing(ctx, source)
	if err != nil {
		return err
	}
	return fork.Session(ctx, st, publisher.OverNATS(st, c.denials)(target), now, target, o.At, o.By)
}
