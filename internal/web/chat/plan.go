package chat

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// maxPrompts bounds the new messages of one request.
const maxPrompts = 16

// The reasons for which Plan refuses a request.
var (
	ErrInvalid       = errors.New("invalid request")
	ErrEdited        = errors.New("a message that was sent cannot be edited; send a new one")
	ErrUnknownAction = errors.New("the session has no such request")
)

// Request is what a client sent. Stock clients send their whole history each time, so the session has most of it.
type Request struct {
	// Wait says what to do if there is no turn to follow: wait for the next. Nil leaves it to the protocol.
	Wait *bool
	// V6 says that an AI SDK client has version 6.
	V6 bool

	prompts   []UserMessage // the user's messages after the last one of the agent
	responses []actionResponse

	// AI SDK: the reply that the client holds and adds the response to, and that reply's text and reasoning, joined.
	replyID, heldText string
	repeat            bool // asks for the reply to the last prompt, even if the session already has that prompt

	// AG-UI: the ids of the run, of the client's messages in its order, and of one of its reasoning messages.
	threadID, runID, reasoningID string
	messageIDs                   []string
}

// UserMessage is one message of the user.
type UserMessage struct {
	ID, Text string
	// attached says that it holds more than text, and edited that the client replaced it.
	attached, edited bool
}

// actionResponse is what a person said to an action.
type actionResponse struct {
	ID string // the action's chatItem.ID
	// Approved is nil unless the response says yes or no.
	Approved *bool
	// Edits is the value of a yes that changes the arguments. Value is the whole response, which answers a question.
	Edits, Value json.RawMessage
	Reason       string
	// Optional says that it is not an error if the session has no such action.
	Optional bool
}

// Answer is an answer to record.
type Answer struct {
	Action   *projection.Action
	Decision string
	Value    json.RawMessage
	Text     string
}

// Plan is what is new in a request, to be recorded in this order. A Writer takes it to know what to follow: a
// prompt's turn, the reply that the client holds, or else the open and queued turns, or how the last one ended.
type Plan struct {
	Answers []Answer
	Prompts []UserMessage

	request  Request
	prompt   string   // the id of the user message whose turn the response follows
	answered []string // the ids of the actions that the request answered; the state may not show that yet
}

// Plan works out what is new in a request. A response to an action that was already answered is not an error:
// someone else was first, and the stream shows which answer won.
func (c *Conversation) Plan(in Request) (*Plan, error) {
	plan := &Plan{request: in}
	for _, r := range in.responses {
		item := c.named[nameKey{kindAction, r.ID}]
		switch {
		case item == nil && !r.Optional:
			return nil, fmt.Errorf("%w: %.80q", ErrUnknownAction, r.ID)
		case item == nil || !item.Unanswered():
			continue
		}
		answer := Answer{Action: item.Action, Text: r.Reason}
		switch {
		case !item.IsApproval() && len(r.Value) > 0:
			answer.Decision, answer.Value = envelope.DecisionAnswer, r.Value
		case r.Approved != nil && !*r.Approved:
			answer.Decision = envelope.DecisionDeny
		case !item.IsApproval():
			return nil, fmt.Errorf("%w: %.80q is a question, and the response has no value", ErrInvalid, r.ID)
		case r.Approved == nil:
			return nil, fmt.Errorf(`%w: %.80q is an approval; answer it with {"approved": true} or {"approved": false}`, ErrInvalid, r.ID)
		default:
			answer.Decision, answer.Value = envelope.DecisionAllow, r.Edits
		}
		plan.Answers, plan.answered = append(plan.Answers, answer), append(plan.answered, item.ID)
	}
	for _, m := range in.prompts {
		known := c.named[nameKey{kindPrompt, m.ID}]
		switch {
		case known != nil && m.edited && string(known.Text) != m.Text:
			return nil, ErrEdited
		case known != nil && in.repeat:
			plan.prompt = m.ID
			continue
		case known != nil:
			continue
		case m.ID == "":
			return nil, fmt.Errorf("%w: a user message needs an id, by which it is recorded once", ErrInvalid)
		case m.attached:
			return nil, fmt.Errorf("%w: a prompt holds only text; upload the file elsewhere and send its address", ErrInvalid)
		case m.Text == "":
			return nil, fmt.Errorf("%w: a user message has no text", ErrInvalid)
		case len(plan.Prompts) == maxPrompts:
			return nil, fmt.Errorf("%w: more than %d new user messages; send them one at a time", ErrInvalid, maxPrompts)
		}
		plan.Prompts, plan.prompt = append(plan.Prompts, m), m.ID
	}
	return plan, nil
}
