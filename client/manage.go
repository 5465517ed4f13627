package client

import (
	"context"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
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
