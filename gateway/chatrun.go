package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/web/chat"
)

// maxChatBody is large because stock clients post their whole history, tool results included.
const maxChatBody = 32 << 20

var errDeletedMeanwhile = errorf(http.StatusGone, "deleted", "the session was deleted")

// chatRun serves one request of a stock client: it records what is new in the request, and translates the session until
// the response is over.
type chatRun struct {
	*call
	request chat.Request
	// begin returns the writer, or nil if it has answered the request itself.
	begin func(*chat.Conversation, *chat.Plan, *chat.Output) chat.Writer

	chat       *chat.Conversation
	translator chat.Writer
	// refs serves one update, whose refs are all in the log by then.
	refs func(ref string) (json.RawMessage, error)
}

// readChatRequest gives the body to parse, and then lets go of it: the call may stream for hours.
func (c *call) readChatRequest(parse func(body []byte) (chat.Request, error)) (request chat.Request, err error) {
	defer memory.Release(c.ctx, memory.Input)
	body, err := c.readBody(maxChatBody)
	if err != nil {
		return request, err
	}
	return parse(body)
}

func (r *chatRun) serve() error {
	err := r.follow()
	for errors.Is(err, errRewound) {
		err = r.follow()
	}
	if err == nil || r.translator == nil {
		return err
	}
	// Both clients take a stream that just closes for a success.
	refusal := cmp.Or(classify(cmp.Or(context.Cause(r.ctx), err)), errInternal)
	r.translator.Fail(refusal.Code, refusal.Message)
	return err
}

// errRewound makes a run read the state anew, since a conversation cannot take rows back.
var errRewound = errors.New("the session was rewound")

func (r *chatRun) follow() error {
	for update, err := range r.server.watches.Watch(r.ctx, r.server.store, r.session, watch.Options{Whole: true}) {
		switch {
		case err != nil:
			return err
		case r.chat == nil:
			r.chat = chat.New(&update.Snapshot.State)
			if err := r.open(); err != nil || r.translator == nil {
				return err
			}
		case update.Snapshot == nil && update.Patch.Rewound():
			return errRewound
		case update.Snapshot == nil:
			r.chat.Apply(update.Patch)
		case update.Snapshot.Deleted:
			return errDeletedMeanwhile
		default:
			r.chat.Reset(&update.Snapshot.State)
		}
		if done, err := r.translator.Write(); done || err != nil {
			return err
		}
		r.refs = nil
		memory.Release(r.ctx, memory.Payload)
		memory.Release(r.ctx, memory.Fold)
	}
	return errStopping
}

func (r *chatRun) open() error {
	if r.query.Has("wait") {
		r.request.Wait = new(r.flag("wait"))
	}
	plan, err := r.chat.Plan(r.request)
	if err != nil {
		return err
	}
	if err := r.record(plan); err != nil {
		return err
	}
	var out *stream
	translator := r.begin(r.chat, plan, &chat.Output{
		Fetch: r.fetch,
		Send:  func(frame []byte) error { return out.send("", "", frame) },
	})
	if translator == nil {
		return nil
	}
	if out, err = r.stream(); err == nil {
		r.translator = translator
	}
	return err
}

// record makes the request's answers and prompts events of the session. A repeated request records nothing twice.
func (r *chatRun) record(plan *chat.Plan) error {
	if len(plan.Answers)+len(plan.Prompts) == 0 {
		return nil
	}
	if err := r.allow(auth.Answer); err != nil {
		return err
	}
	for _, a := range plan.Answers {
		answer := client.Answer{Decision: a.Decision, Value: a.Value, Text: a.Text, By: r.grant.Subject, Request: a.Action.Order}
		_, err := r.server.client.Answer(r.ctx, r.session, a.Action.ActionID, answer)
		// Another answer won, or the action ended meanwhile. The stream shows which.
		if _, lost := errors.AsType[*client.RefusedError](err); err != nil && !lost {
			return err
		}
	}
	for _, p := range plan.Prompts {
		if _, err := r.server.client.Prompt(r.ctx, r.session, client.Prompt{Text: p.Text, MessageID: p.ID, By: r.grant.Subject}); err != nil {
			return err
		}
	}
	return nil
}

func (r *chatRun) fetch(ref string) (json.RawMessage, error) {
	if r.refs == nil {
		r.refs = replay.Refs(r.ctx, r.server.store, r.session)
	}
	value, err := r.refs(ref)
	if errors.Is(err, client.ErrNoRef) {
		return nil, nil
	}
	return value, err
}
