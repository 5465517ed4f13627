package conversation

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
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

// Input is what a client sent. Stock clients send their whole history each time, so most of it is not news.
type Input struct {
	// Prompts are the user's messages after the last one of the agent.
	Prompts   []UserMessage
	Responses []Response
	// Continue is the id of the reply that the client holds and adds the response to, if there is one.
	Continue string
	// Held is the text and the reasoning that the client holds of that reply, joined.
	Held string
	// Repeat asks for the reply to the last of Prompts, even if the session has that prompt already.
	Repeat bool
}

// UserMessage is one message of the user.
type UserMessage struct {
	ID, Text string
	// Attached says that it holds more than text. Edited says that the client replaced it.
	Attached, Edited bool
}

// Response is what a person said to an action.
type Response struct {
	ID string // the action's Item.ID
	// Approved is nil unless the response says yes or no.
	Approved *bool
	// Edits is the value of a yes that changes the arguments. Value is the whole response, which answers a question.
	Edits, Value json.RawMessage
	Reason       string
	// Optional says that it is no fault if the session has no such action.
	Optional bool
}

// Answer is an answer to record.
type Answer struct {
	Action   *projection.Action
	Decision string
	Value    json.RawMessage
	Text     string
}

// Plan is the news of a request, to be recorded in this order, and what its response then follows.
type Plan struct {
	Answers []Answer
	Prompts []UserMessage
	Goal    Goal
}

// Plan works out what is new in a request. A response to an action that needs none any more is no fault: someone else
// was first, and the stream shows what won.
func (c *Conversation) Plan(in Input) (*Plan, error) {
	plan := &Plan{Goal: Goal{Reply: in.Continue}}
	for _, r := range in.Responses {
		item := c.named[nameKey{Action, r.ID}]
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
		plan.Answers, plan.Goal.Answered = append(plan.Answers, answer), append(plan.Goal.Answered, item.ID)
	}
	for _, m := range in.Prompts {
		known := c.named[nameKey{Prompt, m.ID}]
		switch {
		case known != nil && m.Edited && string(known.Text) != m.Text:
			return nil, ErrEdited
		case known != nil && in.Repeat:
			plan.Goal.Prompt = m.ID
			continue
		case known != nil:
			continue
		case m.ID == "":
			return nil, fmt.Errorf("%w: a user message needs an id, by which it is recorded once", ErrInvalid)
		case m.Attached:
			return nil, fmt.Errorf("%w: a prompt holds only text; upload the file elsewhere and send its address", ErrInvalid)
		case m.Text == "":
			return nil, fmt.Errorf("%w: a user message has no text", ErrInvalid)
		case len(plan.Prompts) == maxPrompts:
			return nil, fmt.Errorf("%w: more than %d new user messages; send them one at a time", ErrInvalid, maxPrompts)
		}
		plan.Prompts, plan.Goal.Prompt = append(plan.Prompts, m), m.ID
	}
	return plan, nil
}

// ParseRequest reads the JSON object that a client posted, and checks that the named members are lists of objects.
func ParseRequest(body []byte, lists ...string) (jsonx.Object, error) {
	request, err := jsonx.Object(nil).Parse(body)
	if err != nil {
		return nil, fmt.Errorf("%w: the body must be one JSON object", ErrInvalid)
	}
	for _, name := range lists {
		list := request.Get(name)
		if list.Present() && !list.IsArray() || slices.ContainsFunc(list.Items(), func(v jsonx.Value) bool { return !v.IsObject() }) {
			return nil, fmt.Errorf("%w: %q must be an array of objects", ErrInvalid, name)
		}
	}
	return request, nil
}

// ReadUserMessage reads a user's content, which is text or a list of parts in both protocols.
func ReadUserMessage(id string, content jsonx.Value) UserMessage {
	m := UserMessage{ID: id, Text: content.Text()}
	var texts []string
	for _, value := range content.Items() {
		if part := value.Object(); part.Text("type") == "text" {
			texts = append(texts, part.Text("text"))
		} else {
			m.Attached = true
		}
	}
	m.Text += strings.Join(texts, "\n")
	return m
}

// ReadApproved reads a yes or a no, which both protocols write as a JSON boolean. Anything else is nil.
func ReadApproved(value jsonx.Value) *bool {
	if word := strings.TrimSpace(string(value)); word == "true" || word == "false" {
		return new(word == "true")
	}
	return nil
}
