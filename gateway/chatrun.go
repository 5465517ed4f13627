package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/web/chat"
)

// Stock clients post their whole history, files and tool results included. Of a body up to maxChatUpload, the gateway keeps
// the newest messages that fit in maxChatBody.
const (
	maxChatBody   = 32 << 20
	maxChatUpload = 512 << 20
)

var errDeletedMeanwhile = errorf(http.StatusGone, "deleted", "the session was deleted")

// chatRun serves one request of a stock client: it records what is new in the request, and translates the session until
// the response is over.
type chatRun struct {
	*call
	request chat.Request
	// begin returns the writer, or nil if it has answered the request itself.
	begin func(*chat.Conversation, *chat.Plan, *chat.Output) chat.Writer

	chat       *chat.Conversation
	plan       *chat.Plan
	translator chat.Writer
	// refs serves one update, whose refs are all in the log by then.
	refs func(ref string) (json.RawMessage, error)
}

// readChatRequest gives the body to parse, and then lets go of it: the call may stream for hours.
func (c *call) readChatRequest(parse func(body []byte) (chat.Request, error)) (request chat.Request, err error) {
	defer memory.Release(c.ctx, memory.Input)
	var body []byte
	if c.r.ContentLength <= maxChatBody || c.r.ContentLength > maxChatUpload {
		body, err = c.readBody(maxChatBody)
	} else if err = memory.Reserve(c.ctx, memory.Input, bodyCopies*maxChatBody); err == nil {
		body, err = chat.ReadTail(c.body(c.server.config.StallTimeout), maxChatBody)
	}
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
			if err := r.checkPrompt(); err != nil {
				return err
			}
		}
		if err := r.recordAnswers(r.chat.Superseded(r.plan)); err != nil {
			return err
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

// checkPrompt asks the log about a prompt that a new state lacks: it is either still to come, or withdrawn already.
func (r *chatRun) checkPrompt() error {
	id := r.chat.Missing(r.plan)
	if id == "" {
		return nil
	}
	now, err := sessions.Current(r.ctx, r.server.store, r.session, nil)
	if err != nil {
		return err
	}
	prompt, err := now.Projector().FindPrompt(id)
	if err == nil && prompt == nil {
		r.plan.Withdrawn()
	}
	return err
}

func (r *chatRun) open() (err error) {
	if r.query.Has("wait") {
		r.request.Wait = new(r.flag("wait"))
	}
	r.request.ReadOnly = r.allow(auth.Answer) != nil
	if r.plan, err = r.chat.Plan(r.request); err != nil {
		return err
	}
	if err := r.record(); err != nil {
		return err
	}
	r.request, r.plan.Answers, r.plan.Prompts = chat.Request{}, nil, nil // they hold the request's files
	var out *stream
	translator := r.begin(r.chat, r.plan, r.output(func(frame []byte) error { return out.send("", nil, frame) }))
	if translator == nil {
		return nil
	}
	if out, err = r.stream(); err == nil {
		r.translator = translator
	}
	return err
}

func (r *chatRun) output(send func(frame []byte) error) *chat.Output {
	return &chat.Output{Fetch: r.fetch, FileURL: r.fileLink, Send: send}
}

// record makes the request's answers and prompts events of the session. A repeated request records nothing twice.
func (r *chatRun) record() error {
	if len(r.plan.Answers)+len(r.plan.Prompts) == 0 {
		return nil
	}
	if err := r.allow(auth.Answer); err != nil {
		return err
	}
	if err := r.recordAnswers(r.plan.Answers); err != nil {
		return err
	}
	for _, p := range r.plan.Prompts {
		if err := r.recordPrompt(p); err != nil && (!p.Optional || !isRefusal(err)) {
			return err
		}
	}
	return nil
}

func (r *chatRun) recordAnswers(answers []chat.Answer) error {
	for _, a := range answers {
		answer := client.Answer{Decision: a.Decision, Value: a.Value, Text: a.Text, Metadata: a.Metadata, By: r.grant.Subject, Request: a.Action.Order}
		_, err := r.server.client.Answer(r.ctx, r.session, a.Action.ActionID, answer)
		// Another answer may have won, or the action ended meanwhile. The stream shows which.
		if _, lost := errors.AsType[*client.RefusedError](err); err == nil || lost {
			r.plan.Recorded(a)
		} else if !a.Optional || !isRefusal(err) {
			return err
		}
	}
	return nil
}

func (r *chatRun) recordPrompt(p chat.Prompt) (err error) {
	prompt := client.Prompt{Text: p.Text, MessageID: p.ID, Attachments: r.resolveLinks(p.Files), Metadata: p.Metadata, By: r.grant.Subject}
	var edit string
	switch c := r.server.client; {
	case p.Again:
		edit, err = c.Regenerate(r.ctx, r.session, client.Rewind{From: p.Replaces, By: r.grant.Subject})
	case p.Replaces != "":
		prompt.RequestID = rand.Text() // the message keeps its id
		edit, err = c.Edit(r.ctx, r.session, p.Replaces, prompt)
	default:
		_, err = c.Prompt(r.ctx, r.session, prompt)
	}
	r.plan.Replaced(edit)
	return err
}

// isRefusal reports whether an error is the fault of what was sent, and so would come again.
func isRefusal(err error) bool {
	refusal := classify(err)
	return refusal != nil && refusal.status < statusGone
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
