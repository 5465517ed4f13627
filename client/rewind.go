package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/projection"
)

// Rewind says from where Client.Rewind and Client.Regenerate withdraw a conversation.
type Rewind struct {
	// From names a prompt by its id, which is the sourceEventId of its part, or by its message id. A message id stands for
	// the prompt that has it now, which may be a regenerated one.
	From string
	// RequestID makes the call count once however often it is sent.
	RequestID string
	By        string
}

// rewindPayload is the payload of a rewind.requested.
type rewindPayload struct {
	FromEventID   string `json:"fromEventId"`
	FromMessageID string `json:"fromMessageId,omitempty"`
	Prompt
	// Files takes the place of Prompt.Attachments, so that a prompt that is sent again has them just as its part does.
	Files json.RawMessage `json:"attachments,omitzero"`
}

// Rewind withdraws a prompt and all that follows it, and cancels the work that was open there. It returns a RefusedError
// with ErrNoPrompt if the prompt has been withdrawn, so of two rewinds, edits or regenerations at once, one wins.
func (c *Client) Rewind(ctx context.Context, session string, r Rewind) error {
	_, err := c.rewind(ctx, session, r.From, Prompt{RequestID: r.RequestID, By: r.By}, nil)
	return err
}

// Edit is Rewind and Prompt in one step. from is as in Rewind.From. The new prompt takes over nothing but the old one's
// thread, and may have the same MessageID if it has a RequestID.
func (c *Client) Edit(ctx context.Context, session, from string, prompt Prompt) (id string, err error) {
	if err := prompt.check(); err != nil {
		return "", err
	}
	if prompt.IfBusy != "" {
		return "", invalid(errors.New("an edit takes no ifBusy: it cancels the turns that it withdraws, and waits for earlier ones"))
	}
	return c.rewind(ctx, session, from, prompt, func(_ *sessions.Fold, _ *projection.FoundPrompt, payload *rewindPayload) error {
		err := c.storeAttachments(ctx, session, &prompt)
		if len(prompt.Attachments) > 0 {
			payload.Files = jsonx.Must(prompt.Attachments)
		}
		return err
	})
}

// Regenerate is Edit with the same prompt: its text, message id, attachments and metadata.
func (c *Client) Regenerate(ctx context.Context, session string, r Rewind) (id string, err error) {
	return c.rewind(ctx, session, r.From, Prompt{RequestID: r.RequestID, By: r.By}, func(now *sessions.Fold, old *projection.FoundPrompt, prompt *rewindPayload) error {
		// Only the log has the metadata.
		event, err := replay.Event(ctx, now, old.EventNumber)
		if err != nil {
			return fmt.Errorf("read the prompt's event: %w", err)
		}
		prompt.Text, prompt.MessageID = old.Text, old.MessageID
		prompt.Metadata = json.RawMessage(jsonx.Value(event).Object().Get("payload").Object().Get("metadata"))
		prompt.Files = old.Attachments
		return nil
	})
}

// rewind withdraws the prompt that from names. With fill it sends prompt in its place, after fill has completed that.
func (c *Client) rewind(ctx context.Context, session, from string, prompt Prompt, fill func(*sessions.Fold, *projection.FoundPrompt, *rewindPayload) error) (id string, err error) {
	if from == "" {
		return "", invalid(errors.New("name the prompt to withdraw, by its id or its message id"))
	}
	now, err := c.existing(ctx, session)
	if err != nil {
		return "", err
	}
	e := envelope.Event{Type: envelope.RewindRequested, EventID: "rewind-" + cmp.Or(prompt.RequestID, nonce())}
	if fill != nil {
		e.EventID = promptID(prompt)
		e.TurnID = e.EventID
	}
	old, err := now.Projector().FindPrompt(from)
	if err != nil {
		return "", err
	}
	outcome := &projection.Outcome{Verdict: projection.Duplicate}
	switch seen, err := now.Projector().Seen(e.EventID); {
	case err != nil:
		return "", err
	case seen && old != nil && old.SourceEventID == e.EventID && old.Text != prompt.Text && prompt.Text != "":
		return "", invalid(errors.New("the new prompt has the id of the one that it replaces; give it a new message id or request id"))
	case seen:
	case old == nil:
		return "", errWithdrawn()
	default:
		payload := rewindPayload{FromEventID: old.SourceEventID, Prompt: prompt}
		if fill != nil {
			if err := fill(now, old, &payload); err != nil {
				return "", err
			}
		}
		e.ThreadID = cmp.Or(prompt.ThreadID, old.ThreadID)
		if from != old.SourceEventID {
			payload.FromMessageID = from
		}
		if outcome, err = c.submit(ctx, session, &e, payload, func(*projection.Outcome) {}); err != nil {
			return "", err
		}
	}
	switch {
	case outcome.Verdict == projection.Applied || outcome.Verdict == projection.Duplicate && fill == nil:
		return e.EventID, nil
	case outcome.Verdict == projection.Duplicate:
		err := c.checkRepeat(ctx, session, e.EventID)
		if errors.Is(err, ErrBusy) {
			err = errWithdrawn()
		}
		return e.EventID, err
	}
	return "", errWithdrawn()
}

func errWithdrawn() error { return &RefusedError{Reason: ErrNoPrompt.Error(), kind: ErrNoPrompt} }
