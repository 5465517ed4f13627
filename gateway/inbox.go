package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"net/http"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/projection"
)

// maxInputBody leaves it to the client to refuse an input just past its limit, which it measures after decoding.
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

func (s *Server) sendToInbox(c *call) error {
	var request struct {
		Kind      string `json:"kind"`
		Text      string `json:"text"`
		MessageID string `json:"messageId"`
		ThreadID  string `json:"threadId"`
		TurnID    string `json:"turnId"`
		IfBusy    string `json:"ifBusy"`
	}
	var reply struct {
		ID string `json:"id,omitempty"`
	}
	err := c.decode(&request, maxInputBody)
	switch {
	case err != nil:
	case request.Kind == envelope.InboxPrompt:
		reply.ID, err = s.client.Prompt(c.ctx, c.session, client.Prompt{
			Text: request.Text, MessageID: request.MessageID, ThreadID: request.ThreadID, IfBusy: request.IfBusy, By: c.grant.Subject,
		})
	case request.Kind == envelope.InboxCancel:
		err = s.client.Cancel(c.ctx, c.session, client.Cancel{TurnID: request.TurnID, Text: request.Text, By: c.grant.Subject})
	case request.Kind == "retry":
		err = s.client.Retry(c.ctx, c.session, client.Retry{TurnID: request.TurnID, By: c.grant.Subject})
	default:
		err = badRequest(`"kind" must be prompt, cancel or retry; an answer goes to …/actions/{actionId}`)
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
			err = out.send("", item.Position, jsonx.Must(item))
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
