package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// maxPrompts bounds the new messages of one request.
const maxPrompts = 100

// The reasons for which Plan refuses a request.
var (
	ErrInvalid       = errors.New("invalid request")
	ErrOutdated      = errors.New("the chat has changed elsewhere, and this would withdraw what is new; load it again")
	ErrUnknownAction = errors.New("the session has no such request")
)

// Request is what a client sent. Stock clients send their whole history each time, so the session has most of it.
type Request struct {
	// Wait says what to do if there is no turn to follow: wait for the next. Nil leaves it to the protocol.
	Wait *bool
	// V6 says that an AI SDK client has version 6.
	V6 bool
	// ReadOnly says that the caller may not send prompts, so a request that could be a mere attach is one.
	ReadOnly bool

	prompts   []userMessage // the user's messages after the last one of the agent
	responses []actionResponse
	context   jsonx.Object // the request's other members, which the runtime gets as metadata

	// AI SDK: the reply that the response is written into, and the client's last reply if it holds that unfinished.
	aiSDK       bool
	held        heldReply
	unsettledID string

	// AG-UI: the ids of the run, of the client's messages in its order, and of one of its reasoning messages.
	threadID, runID, reasoningID string
	messageIDs                   []string
}

// heldReply is a reply as an AI SDK client holds it: its text and reasoning, joined, and its number of step-start parts.
type heldReply struct {
	id, text string
	steps    int
}

// userMessage is one message of the user.
type userMessage struct {
	ID, Text string
	Files    []envelope.Attachment

	own   jsonx.Value // the message's metadata
	fault error       // why it cannot be a prompt
	// regenerate and resubmitted say how an AI SDK client asks for another reply to it. An AG-UI client does that by
	// dropping the reply to a message that is marked as answered. named says that the user picked this message.
	regenerate, resubmitted, answered, named bool
	// promptID is the version of the prompt that an AG-UI client was sent.
	promptID string
}

// actionResponse is what a client said to an action, which it names by its chatItem.ID or by its call's.
type actionResponse struct {
	ID, CallID string
	// Approved is nil unless the response says yes or no. Failed says that the client's tool failed.
	Approved *bool
	Failed   bool
	// Edits is the value of a yes that changes the arguments. Value is the whole response, which answers a question.
	Edits, Value json.RawMessage
	Reason       string
	// Optional says that it is not an error if it cannot be recorded.
	Optional bool
}

// Answer is an answer to record.
type Answer struct {
	Action          *projection.Action
	Decision        string
	Value, Metadata json.RawMessage
	Text            string
	// Optional is as in Prompt.
	Optional bool

	id string
}

// Prompt is a prompt to record.
type Prompt struct {
	userMessage
	Metadata json.RawMessage
	// Replaces names the prompt that an edit withdraws. Again says that the edit brings nothing new.
	Replaces string
	Again    bool
	// Optional says that a refusal is no error. A client keeps a message that was refused and sends it again with each
	// later one, so only the newest may fail a request.
	Optional bool
}

// Plan is what is new in a request, to be recorded in this order. A Writer takes it to know what to follow: a
// prompt's turn, the reply that the client holds, or else the open and queued turns, or how the last one ended.
type Plan struct {
	Answers []Answer
	Prompts []Prompt

	request    Request
	prompt     string         // the id of the user message whose turn the response follows
	edit       string         // the event that brought that message, if it replaces another
	withdrawn  bool           // a rewind took that message before the conversation showed it
	answered   []string       // the ids of the actions that the request answered; the state may not show that yet
	lastAction int64          // the highest Order of those; after a rewind, a later action may have one's id
	superseded map[int64]bool // by Order
}

// Plan works out what is new in a request. A response to an action that was already answered is not an error:
// someone else was first, and the stream shows which answer won.
func (c *Conversation) Plan(in Request) (*Plan, error) {
	plan := &Plan{request: in, superseded: map[int64]bool{}}
	// The response may stream for hours, and these point into the request's body.
	plan.request.prompts, plan.request.responses, plan.request.context = nil, nil, nil
	// A client repeats the shared state that it was sent. However large the runtime has made that, prompts must fit.
	if state := in.context.Get("state"); len(state) > envelope.MaxInputBytes/2 && len(c.appState) > 0 && jsonx.Equal(state, jsonx.Value(c.appState)) {
		in.context = in.context.Set("state", nil)
	}
	for _, r := range in.responses {
		answer, err := c.planAnswer(r)
		if err != nil && !r.Optional {
			return nil, err
		}
		if answer != nil && !slices.ContainsFunc(plan.Answers, func(a Answer) bool { return a.id == answer.id }) {
			answer.Metadata = metadataOf(in.context, nil)
			plan.Answers = append(plan.Answers, *answer)
		}
	}
	for i, m := range in.prompts {
		prompt := Prompt{userMessage: m, Metadata: metadataOf(in.context, m.own), Optional: i < len(in.prompts)-1}
		known := c.named[nameKey{kindPrompt, m.ID}]
		switch {
		case prompt.Optional && (known != nil || m.fault != nil):
			continue
		case known != nil && !c.asksAnew(in, m, known):
			// The session lacks an earlier message only because it refused that, so there is nothing to wait for.
			if plan.Prompts, plan.prompt = nil, ""; in.aiSDK {
				plan.prompt = m.ID
			}
			continue
		case m.fault != nil:
			return nil, m.fault
		case len(plan.Prompts) == maxPrompts:
			return nil, fmt.Errorf("%w: more than %d new user messages; send them one at a time", ErrInvalid, maxPrompts)
		case known != nil && (!m.named && known != c.lastPrompt() || m.promptID != "" && m.promptID != known.Part.SourceEventID):
			return nil, ErrOutdated
		case known != nil:
			// What came earlier in the request would be withdrawn at once.
			prompt.Replaces, prompt.Again = known.promptID(), m.sameAs(known) && prompt.Metadata == nil
			plan.Prompts = nil
		}
		plan.Prompts, plan.prompt = append(plan.Prompts, prompt), m.ID
	}
	return plan, nil
}

// asksAnew reports whether a request's last message, which the session has, is an edit or asks for another reply. If not,
// the request is a repeat or a reconnect.
func (c *Conversation) asksAnew(in Request, m userMessage, known *chatItem) bool {
	switch {
	case m.regenerate || !m.sameAs(known):
		return true
	case m.resubmitted: // also what sendMessage() with no message sends, after a response that was lost
		turn := known.Message.group.turn
		return turn == nil || hasEnded(turn.Status) || known != c.lastPrompt()
	}
	return m.answered && m.promptID == known.Part.SourceEventID && !in.ReadOnly && (in.Wait == nil || !*in.Wait)
}

func (m *userMessage) sameAs(known *chatItem) bool {
	return m.Text == string(known.Text) && slices.EqualFunc(m.Files, known.Files, isSameFile)
}

func (c *Conversation) lastPrompt() *chatItem {
	for _, item := range slices.Backward(c.ordered) {
		if item.isUserPrompt() {
			return item
		}
	}
	return nil
}

func metadataOf(context jsonx.Object, own jsonx.Value) json.RawMessage {
	if own.Present() {
		context = context.Set("message", own)
	}
	if len(context) == 0 {
		return nil
	}
	return context.Append(nil)
}

// planAnswer returns nil if there is nothing to record.
func (c *Conversation) planAnswer(r actionResponse) (*Answer, error) {
	item := c.named[nameKey{kindAction, r.ID}]
	if r.ID == "" && r.CallID != "" { // a history has the results of all calls, and most are not the client's
		call := c.named[nameKey{kindTool, r.CallID}]
		switch {
		case call == nil:
			return nil, nil
		case call.Delegation != nil:
			item = call.Delegation
		case call.Approval != nil && r.Approved != nil:
			item = call.Approval
		case call.Approval == nil && !hasEnded(call.Tool.Status):
			return nil, fmt.Errorf("%w: the runtime has not asked the client to run the call %.80q", ErrUnknownAction, r.CallID)
		default:
			return nil, nil
		}
	}
	if item == nil {
		return nil, fmt.Errorf("%w: %.80q", ErrUnknownAction, r.ID)
	} else if !item.unanswered() {
		return nil, nil
	}
	answer := &Answer{Action: item.Action, Text: r.Reason, Optional: r.Optional, id: item.ID}
	switch {
	case r.Failed:
		answer.Decision = envelope.DecisionDeny
	case item.isDelegation() && r.CallID != "":
		answer.Decision, answer.Value, answer.Text = envelope.DecisionAnswer, r.Value, ""
	case !item.isApproval() && len(r.Value) > 0:
		answer.Decision, answer.Value = envelope.DecisionAnswer, r.Value
		if kind := jsonx.Value(item.Action.Request).Object().Get("responseSchema").Object().Text("type"); kind != "" && kind != "string" {
			answer.Value = json.RawMessage(unquoteJSON(jsonx.Value(r.Value)))
		}
	case r.Approved != nil && !*r.Approved:
		answer.Decision = envelope.DecisionDeny
	case !item.isApproval():
		return nil, fmt.Errorf("%w: %.80q is a question, and the response has no value", ErrInvalid, item.ID)
	case r.Approved == nil:
		return nil, fmt.Errorf(`%w: %.80q is an approval; answer it with {"approved": true} or {"approved": false}`, ErrInvalid, item.ID)
	default:
		answer.Decision, answer.Value = envelope.DecisionAllow, r.Edits
	}
	return answer, nil
}

// Recorded notes that an answer is in the log, or that another was first. The response waits until the state shows that.
func (p *Plan) Recorded(a Answer) {
	p.answered, p.lastAction = append(p.answered, a.id), max(p.lastAction, a.Action.Order)
}

// Replaced notes the event of an edit or a regeneration. The message's id does not tell the new prompt from the old, and a
// prompt that has none is known to the client by another name each time.
func (p *Plan) Replaced(eventID string) { p.edit = eventID }

// Missing returns the event id or message id of the request's prompt if the conversation does not show that, or else "".
func (c *Conversation) Missing(p *Plan) string {
	if p.withdrawn || c.promptOf(p) != nil {
		return ""
	}
	return cmp.Or(p.edit, p.prompt)
}

// Withdrawn notes that the missing prompt will never show. The response then ends as cancelled.
func (p *Plan) Withdrawn() { p.withdrawn = true }

// Superseded returns, each once, the denials of the requests that hold up the request's prompt and that its client can
// no longer answer. A client sends results, and the AI SDK sends approvals, only for its last message.
func (c *Conversation) Superseded(p *Plan) (denials []Answer) {
	for _, action := range c.unanswered() {
		if !p.superseded[action.Order] && c.supersedes(p, action) {
			p.superseded[action.Order] = true
			denials = append(denials, Answer{Action: action.Action, Decision: envelope.DecisionDeny, Text: "the user sent another message instead"})
		}
	}
	return denials
}

func (c *Conversation) supersedes(p *Plan, action *chatItem) bool {
	prompt := c.promptOf(p)
	if prompt == nil || p.request.ReadOnly || !action.isDelegation() && (!p.request.aiSDK || !action.isApproval()) {
		return false
	}
	earlier, later := action.Message.group.turn, prompt.Message.group.turn
	return earlier != nil && later != nil && earlier.Order < later.Order && !hasEnded(earlier.Status) && later.Status == projection.Queued
}

// promptOf returns the prompt whose turn a response follows, once the conversation shows it.
func (c *Conversation) promptOf(p *Plan) *chatItem {
	if p.edit != "" {
		return c.prompts[p.edit]
	}
	return c.named[nameKey{kindPrompt, p.prompt}]
}
