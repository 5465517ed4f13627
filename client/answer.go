package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// Why a session refuses an answer, a cancel, a retry or a prompt. Each comes inside a RefusedError.
var (
	ErrNoAction        = errors.New("no such action")
	ErrAlreadyAnswered = errors.New("already answered")
	ErrActionEnded     = errors.New("the action has ended")
	ErrNoTurn          = errors.New("no such turn")
	ErrBusy            = pool.ErrBusy // for a prompt with IfBusy set to Reject
	ErrNoPrompt        = errors.New("there is no such prompt, or it has been withdrawn, perhaps by another edit")
	ErrDeleted         = errors.New("the prompt was deleted with its session")
)

// RefusedError says why an answer, a cancel, a retry or a prompt did not apply.
type RefusedError struct {
	Reason string
	// Action is the action that the answer was for, if there is one. Its Answer is the one that won.
	Action *projection.Action

	kind error
}

func (e *RefusedError) Error() string {
	if e.Action == nil || !errors.Is(e.kind, ErrAlreadyAnswered) {
		return e.Reason
	}
	won := e.Action.Answer
	if won.By == "" {
		return fmt.Sprintf("%s: %q", e.Reason, won.Decision)
	}
	return fmt.Sprintf("%s: %q, by %q", e.Reason, won.Decision, won.By)
}

func (e *RefusedError) Unwrap() error { return e.kind }

// Answer is what a person says to an action: Allow or Deny to an approval, a Value to a question.
type Answer struct {
	// Decision defaults to Answered if there is a Value.
	Decision string          `json:"decision,omitempty"`
	Value    json.RawMessage `json:"value,omitempty"`
	Text     string          `json:"text,omitempty"` // a reason or a remark
	By       string          `json:"by,omitempty"`
	// Metadata is as in Prompt.
	Metadata json.RawMessage `json:"metadata,omitzero"`
	// Request is the Order of the action's row as the person saw it. Action ids come again, and this keeps the answer
	// from reaching a later request. The default is the row that has the id now.
	Request int64 `json:"request,omitempty"`
}

// Answer answers a pending action, and returns its row. The first answer in the log wins and goes to the inbox; any
// other gets a RefusedError. It needs no running worker to know which.
func (c *Client) Answer(ctx context.Context, session, actionID string, answer Answer) (*projection.Action, error) {
	if jsonx.Value(answer.Value).Present() {
		answer.Decision = cmp.Or(answer.Decision, Answered)
	}
	if answer.Decision == "" {
		return nil, invalid(errors.New("an answer needs a decision or a value"))
	}
	e := envelope.Event{Type: envelope.ActionAnswered, EventID: nonce(), ActionID: actionID}
	outcome, err := c.submit(ctx, session, &e, &answer, func(trial *projection.Outcome) { answer.Request = trial.Action.Order })
	if err != nil {
		return nil, err
	}
	action := outcome.Action
	refused := &RefusedError{Reason: outcome.Reason, Action: action, kind: ErrActionEnded}
	switch {
	case outcome.Verdict == projection.Applied:
		return action, nil
	case action == nil:
		refused.kind = ErrNoAction
	case answer.Request != 0 && answer.Request != action.Order:
		refused.Action = nil // it is another request
	case action.Answer != nil:
		refused.kind = ErrAlreadyAnswered
	}
	return nil, refused
}

// PendingActions returns a session's pending actions as of the end of its log, oldest first. One that has an Answer is
// waiting for its runtime.
func (c *Client) PendingActions(ctx context.Context, session string) ([]projection.Action, error) {
	s, err := c.fold(ctx, session, nil)
	if err != nil {
		return nil, err
	}
	if s.Coverage().Messages == 0 {
		return nil, fmt.Errorf("%w: %q", ErrNoSession, session)
	}
	return s.Projector().PendingActions(s.Projector().Runtime().PendingActions)
}

// Cancel asks a runtime to stop a turn.
type Cancel struct {
	// TurnID defaults to the turn that is running, or else the first that is queued.
	TurnID string `json:"-"`
	Text   string `json:"text,omitempty"` // a reason
	By     string `json:"by,omitempty"`
}

// Cancel ends a turn that is queued or suspended, or asks the runtime to end one that is running. With no open turn, it
// asks the runtime to stop its background work. It returns a RefusedError if there is nothing to cancel.
func (c *Client) Cancel(ctx context.Context, session string, cancel Cancel) error {
	return c.submitForTurn(ctx, session, envelope.CancelRequested, cancel.TurnID, cancel)
}

// Retry asks for a turn to be run again.
type Retry struct {
	// TurnID defaults to the last turn that a runtime claimed, and no earlier one can be retried.
	TurnID string `json:"-"`
	By     string `json:"by,omitempty"`
}

// Retry queues a turn again that failed, was cancelled or was interrupted, or returns a RefusedError. The reply so far is
// retracted when a runtime claims the turn.
func (c *Client) Retry(ctx context.Context, session string, retry Retry) error {
	return c.submitForTurn(ctx, session, envelope.RetryRequested, retry.TurnID, retry)
}

func (c *Client) submitForTurn(ctx context.Context, session, eventType, turnID string, payload any) error {
	e := envelope.Event{Type: eventType, EventID: nonce(), TurnID: turnID}
	outcome, err := c.submit(ctx, session, &e, payload, func(trial *projection.Outcome) { e.TurnID = trial.TurnID })
	if err == nil && outcome.Verdict != projection.Applied {
		return &RefusedError{Reason: outcome.Reason, kind: ErrNoTurn}
	}
	return err
}

// Prompt is a message from a person to a session's runtime.
type Prompt struct {
	Text string `json:"text"`
	// Attachments are files: each is from PutFile, or has a URL, which may be a data: URL.
	Attachments []envelope.Attachment `json:"attachments,omitempty"`
	// MessageID makes the prompt count once however often it is sent. Without it, each call makes a new prompt, which
	// counts once however often the client has to send it.
	MessageID string `json:"messageId,omitempty"`
	// RequestID takes the place of MessageID in that, for a prompt whose message id has been used before.
	RequestID string `json:"-"`
	ThreadID  string `json:"-"`
	By        string `json:"by,omitempty"`
	// Metadata is a JSON object for the runtime, such as a choice of model. The session's state does not show it.
	Metadata json.RawMessage `json:"metadata,omitzero"`
	// IfBusy says what to do if a turn is running, waiting or queued: Queue, which is the default, Interrupt or Reject.
	IfBusy string `json:"ifBusy,omitempty"`
}

// The values of Prompt.IfBusy.
const (
	Queue     = envelope.IfBusyQueue
	Interrupt = envelope.IfBusyInterrupt // cancel those turns
	Reject    = envelope.IfBusyReject    // refuse this prompt with ErrBusy
)

// Prompt queues a turn in a session, which need not exist, and sends the prompt to its inbox. The id that it returns
// is the prompt's and that turn's.
func (c *Client) Prompt(ctx context.Context, session string, prompt Prompt) (id string, err error) {
	id = promptID(prompt)
	return id, c.sendPrompt(ctx, session, id, prompt)
}

const promptPrefix = "prompt-"

func promptID(prompt Prompt) string {
	return promptPrefix + cmp.Or(prompt.RequestID, prompt.MessageID, nonce())
}

func (p *Prompt) check() error {
	switch metadata := jsonx.Value(bytes.TrimSpace(p.Metadata)); {
	case p.Text == "" && len(p.Attachments) == 0:
		return invalid(errors.New("the prompt is empty"))
	case !metadata.Present():
		p.Metadata = nil
	case !metadata.IsObject() || !jsonx.Valid(metadata):
		return invalid(errors.New("a prompt's metadata must be a JSON object"))
	}
	return nil
}

func (c *Client) sendPrompt(ctx context.Context, session, id string, prompt Prompt) error {
	if err := prompt.check(); err != nil {
		return err
	}
	e := envelope.Event{Type: envelope.PromptSent, EventID: id, TurnID: id, ThreadID: prompt.ThreadID}
	if !slices.Contains([]string{"", Queue, Interrupt, Reject}, prompt.IfBusy) {
		return invalid(fmt.Errorf("ifBusy is %.32q; it must be %q, %q or %q", prompt.IfBusy, Queue, Interrupt, Reject))
	}
	if err := c.storeAttachments(ctx, session, &prompt); err != nil {
		return err
	}
	if prompt.IfBusy == Reject {
		outcome, err := c.submit(ctx, session, &e, prompt, func(*projection.Outcome) {})
		switch {
		case err != nil || outcome.Verdict == projection.Applied:
			return err
		case outcome.Verdict == projection.Duplicate:
			return c.checkRepeat(ctx, session, id)
		}
		return &RefusedError{Reason: outcome.Reason, kind: ErrBusy}
	}
	if err := fillControl(&e, prompt); err != nil {
		return err
	}
	// The fold drops a repeat in any case. This tells the sender, if its NATS user may read the log.
	if cmp.Or(prompt.RequestID, prompt.MessageID) != "" && !c.scoped.Load() {
		if err := c.checkRepeat(ctx, session, id); errors.Is(err, nats.ErrPermissionViolation) {
			c.scoped.Store(true)
		} else if _, refused := errors.AsType[*RefusedError](err); refused {
			return err
		}
	}
	_, err := c.appendControl(ctx, session, &e)
	if errors.Is(err, store.ErrUnavailable) || err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; the prompt may have been stored, so send it again only with the message id %q", err, strings.TrimPrefix(id, promptPrefix))
	}
	return err
}

// checkRepeat returns a RefusedError if a session knows a prompt's id but has no turn for it, and so never will.
func (c *Client) checkRepeat(ctx context.Context, session, id string) error {
	now, err := c.fold(ctx, session, nil)
	if err != nil {
		return err
	}
	switch dropped, err := now.Projector().Dropped(id); {
	case !dropped:
		return err
	case now.Projector().Overview().DeletedAt != 0:
		return &RefusedError{Reason: ErrDeleted.Error() + "; send a new one", kind: ErrDeleted}
	}
	return &RefusedError{Reason: "this prompt was rejected because the session was busy, or a rewind has withdrawn it; send it with a new id", kind: ErrBusy}
}

func fillControl(e *envelope.Event, payload any) (err error) {
	if e.Payload, err = encodePayload(payload); err != nil {
		return err
	}
	if len(e.Payload) > envelope.MaxInputBytes {
		return invalid(fmt.Errorf("it has %d bytes; the limit is %d KiB", len(e.Payload), envelope.MaxInputBytes>>10))
	}
	if err := e.Check(); err != nil {
		return invalid(err)
	}
	return nil
}

// appendControl gives up during a long outage, unlike a Publisher: a person is waiting.
func (c *Client) appendControl(ctx context.Context, session string, e *envelope.Event) (seq uint64, err error) {
	if err := context.Cause(c.life); err != nil {
		return 0, err
	}
	ctx, done := c.denials.Guard(ctx, strconv.Quote(c.ns.Events(session)))
	seq, err = c.names.Append(ctx, session, "", e.AppendJSON(nil))
	return seq, done(err)
}

// submit lets the fold judge a control event twice. A trial on the session as it stands keeps a hopeless event out of
// the log, and tells pin what the event would concern, so that it cannot come to concern something newer. The verdict
// that counts is the one at the event's place in the log.
func (c *Client) submit(ctx context.Context, session string, e *envelope.Event, payload any, pin func(*projection.Outcome)) (*projection.Outcome, error) {
	if err := errors.Join(subjects.CheckSession(session), fillControl(e, payload)); err != nil {
		return nil, err
	}
	var outcome *projection.Outcome
	observe := func(o *projection.Outcome) {
		if o.EventID == e.EventID && outcome == nil {
			outcome = &projection.Outcome{Verdict: o.Verdict, Reason: o.Reason, TurnID: o.TurnID}
			if o.Action != nil {
				outcome.Action = new(*o.Action)
			}
		}
	}
	trial, err := c.fold(ctx, session, observe)
	if err == nil {
		err = trial.Projector().Apply(e)
	}
	if err != nil || outcome.Verdict != projection.Applied {
		return outcome, err
	}
	pin(outcome)
	if err := fillControl(e, payload); err != nil {
		return nil, err
	}

	outcome = nil
	judge, err := c.fold(ctx, session, observe) // before the event is appended, or the snapshot might hold it already
	if err != nil {
		return nil, err
	}
	if _, err := c.appendControl(ctx, session, e); err != nil {
		return nil, err
	}
	if err := judge.Advance(ctx, nil); err != nil {
		return nil, fmt.Errorf("it was sent, but whether it applies could not be read: %w", err)
	}
	if outcome == nil {
		return nil, errors.New("the session's events were removed meanwhile")
	}
	return outcome, nil
}
