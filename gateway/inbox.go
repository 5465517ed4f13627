package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/projection"
)

// maxInputBody is generous, because the real limit on an input applies after decoding, in package client.
const maxInputBody = 2 * envelope.MaxInputBytes

// verdict is the reply to an answer. It leaves the request out: the right to answer is not the right to read.
type verdict struct {
	Error  *httpError         `json:"error,omitempty"`
	Status projection.Status  `json:"status"`
	Answer *projection.Answer `json:"answer,omitempty"`
}

func (s *Server) answerAction(c *call) error {
	var request struct {
		Decision string          `json:"decision"`
		Value    json.RawMessage `json:"value"`
		Text     string          `json:"text"`
		Request  int64           `json:"request"`
	}
	if err := c.decode(&request, maxInputBody); err != nil {
		return err
	}
	action, err := s.client.Answer(c.ctx, c.session, c.r.PathValue("actionId"), client.Answer{
		Decision: request.Decision, Value: request.Value, Text: request.Text, Request: request.Request, By: c.grant.Subject,
	})
	if refused, ok := errors.AsType[*client.RefusedError](err); ok && refused.Action != nil {
		if refusal := classify(err); refusal != nil {
			return c.json(refusal.status, verdict{refusal, refused.Action.Status, refused.Action.Answer})
		}
	}
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, verdict{Status: action.Status, Answer: action.Answer})
}

// inboxMembers are the members that each kind of request to the inbox takes, besides "kind".
var inboxMembers = map[string][]string{
	"prompt":     {"text", "attachments", "metadata", "messageId", "requestId", "threadId", "ifBusy"},
	"edit":       {"from", "text", "attachments", "metadata", "messageId", "requestId"},
	"regenerate": {"from", "requestId"},
	"rewind":     {"from", "requestId"},
	"cancel":     {"turnId", "text"},
	"retry":      {"turnId"},
}

type inboxRequest struct {
	Kind      string          `json:"kind"`
	From      string          `json:"from"`
	Text      string          `json:"text"`
	Metadata  json.RawMessage `json:"metadata"`
	MessageID string          `json:"messageId"`
	RequestID string          `json:"requestId"`
	ThreadID  string          `json:"threadId"`
	TurnID    string          `json:"turnId"`
	IfBusy    string          `json:"ifBusy"`

	Attachments []envelope.Attachment `json:"attachments"`
}

// readInboxRequest refuses a member that would have no effect.
func (c *call) readInboxRequest() (request inboxRequest, err error) {
	var members map[string]json.RawMessage
	if err := c.decode(&members, maxInputBody); err != nil {
		return request, err
	}
	if err := unmarshalBody(jsonx.Must(members), &request); err != nil {
		return request, err
	}
	known := inboxMembers[request.Kind]
	if known == nil {
		return request, badRequest(`"kind" must be prompt, edit, regenerate, rewind, cancel or retry; an answer goes to …/actions/{actionId}`)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if name != "kind" && !slices.Contains(known, name) && jsonx.Value(members[name]).Present() {
			return request, badRequest("the kind %q has no member %.64q; it takes %s", request.Kind, name, strings.Join(known, ", "))
		}
	}
	return request, nil
}

func (s *Server) sendToInbox(c *call) error {
	request, err := c.readInboxRequest()
	if err != nil {
		return err
	}
	var reply struct {
		ID string `json:"id,omitempty"`
	}
	by := c.grant.Subject
	prompt := client.Prompt{
		Text: request.Text, Metadata: request.Metadata, MessageID: request.MessageID, RequestID: request.RequestID,
		ThreadID: request.ThreadID, IfBusy: request.IfBusy, By: by, Attachments: request.Attachments,
	}
	rewind := client.Rewind{From: request.From, RequestID: request.RequestID, By: by}
	switch request.Kind {
	case "prompt":
		reply.ID, err = s.client.Prompt(c.ctx, c.session, prompt)
	case "edit":
		reply.ID, err = s.client.Edit(c.ctx, c.session, request.From, prompt)
	case "regenerate":
		reply.ID, err = s.client.Regenerate(c.ctx, c.session, rewind)
	case "rewind":
		err = s.client.Rewind(c.ctx, c.session, rewind)
	case "cancel":
		err = s.client.Cancel(c.ctx, c.session, client.Cancel{TurnID: request.TurnID, Text: request.Text, By: by})
	case "retry":
		err = s.client.Retry(c.ctx, c.session, client.Retry{TurnID: request.TurnID, By: by})
	}
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, reply)
}

func (s *Server) readInbox(c *call) error {
	options := client.InboxOptions{After: c.resumeFrom("after"), All: c.flag("all"), NoWait: !c.wantsStream()}
	items, err := s.inboxItems(c, options)
	if err == nil {
		err = c.refuseIfFenced(!options.NoWait)
	}
	if err != nil {
		return err
	}
	if options.NoWait {
		return inboxPage(c, items, options.After)
	}
	out, err := c.stream()
	if err != nil {
		return err
	}
	for item, err := range items {
		if err == nil {
			err = out.send("", []byte(item.Position), jsonx.Must(item))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inboxItems returns the items that still need handling or, for the holder of a claim, all that came after a place in the log.
func (s *Server) inboxItems(c *call, options client.InboxOptions) (iter.Seq2[envelope.InboxItem, error], error) {
	if !c.query.Has("afterSeq") {
		return s.client.Inbox(c.ctx, c.session, options), nil
	}
	after, err := c.number("afterSeq", 0, math.MaxInt64)
	since, badSince := c.number("since", 0, math.MaxInt64/int64(time.Millisecond))
	reader := inbox.Reader{Store: s.store, Filter: func(item envelope.InboxItem) (bool, error) { return item.Seq > uint64(after), nil }}
	if options.All = true; since > 0 {
		reader.Since = time.UnixMilli(since)
	}
	return reader.Items(c.ctx, c.session, options), cmp.Or(err, badSince)
}

func inboxPage(c *call, items iter.Seq2[envelope.InboxItem, error], after string) error {
	const defaultItems, maxItems, maxBytes = 100, 1000, 1 << 20
	limit, err := c.number("limit", 1, maxItems)
	if err != nil {
		return err
	}
	page := struct {
		Items []json.RawMessage `json:"items"`
		Next  string            `json:"next,omitempty"`
		More  bool              `json:"more"`
	}{Next: after}
	size := 0
	for item, err := range items {
		if err != nil {
			return err
		}
		if page.More = int64(len(page.Items)) == cmp.Or(limit, defaultItems) || size >= maxBytes; page.More {
			break
		}
		text := jsonx.Must(item)
		page.Items, page.Next, size = append(page.Items, text), item.Position, size+len(text)
	}
	if err := c.ctx.Err(); err != nil { // a page that was cut short must not pass for the whole inbox
		return err
	}
	return c.json(http.StatusOK, page)
}
