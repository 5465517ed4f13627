package claude

import (
	"errors"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// stream is the message that one agent is streaming. Its deltas name only a block's index, and the assistant lines that
// repeat its blocks name only the message, so the two are matched by kind and order.
type stream struct {
	message string // "" if message_start was not seen
	stopped bool
	blocks  []*block
}

type block struct {
	adapt.Block
	call      *adapt.Call // set for a tool call
	index     int64
	stopped   bool // content_block_stop has come
	delivered bool // its assistant line has come
}

func (r *reader) stream(subagent string) *stream {
	s := r.streams[subagent]
	if s == nil {
		s = &stream{}
		r.streams[subagent] = s
	}
	return s
}

// at returns the block that is streaming at an index, or nil.
func (s *stream) at(index int64) *block {
	for i := len(s.blocks) - 1; i >= 0; i-- {
		if b := s.blocks[i]; b.index == index && !b.stopped {
			return b
		}
	}
	return nil
}

func (s *stream) add(index int64, kind adapt.Kind, subagent string) *block {
	b := &block{Block: adapt.Block{Kind: kind, Subagent: subagent}, index: index}
	s.blocks = append(s.blocks, b)
	return b
}

func isCall(blockType string) bool { return strings.HasSuffix(blockType, "tool_use") }

func (r *reader) streamEvent(event jsonx.Object, subagent string) error {
	o, s := r.out, r.stream(subagent)
	index := int64(adapt.Amount(event.Get("index")))
	switch event.Text("type") {
	case "message_start":
		r.restart(s, event.Get("message").Object().Text("id"))
	case "message_stop":
		s.stopped = true
	case "content_block_start":
		if old := s.at(index); old != nil {
			old.stopped = true
		}
		if content := event.Get("content_block").Object(); isCall(content.Text("type")) {
			if err := adapt.RequireText(content, "a tool call", "id"); err != nil {
				return err
			}
			b := s.add(index, adapt.Kind{}, subagent)
			b.ID = o.NewID()
			b.call = o.StartCall(content.Text("id"), content.Text("name"), subagent, b.ID, nil)
		} else if text := content.Get("text"); adapt.HasText(text) {
			r.delta(s, index, adapt.Text, subagent, text)
		}
	case "content_block_delta":
		switch delta := event.Get("delta").Object(); delta.Text("type") {
		case "text_delta":
			if !delta.Get("text").IsString() {
				return adapt.RequireText(delta, "a text_delta", "text")
			}
			r.delta(s, index, adapt.Text, subagent, delta.Get("text"))
		case "thinking_delta":
			r.delta(s, index, adapt.Reasoning, subagent, delta.Get("thinking"))
		case "input_json_delta":
			if b := s.at(index); b != nil && b.call != nil {
				o.Args(b.call, delta.Get("partial_json"))
			}
		}
	case "content_block_stop":
		b := s.at(index)
		if b == nil {
			return nil
		}
		if b.stopped = true; event.Get("incomplete").True() {
			r.retract(b)
		} else if !b.delivered && b.call == nil {
			o.Complete(&b.Block, nil)
		}
	case "":
		return adapt.RequireText(nil, "a stream_event", "event.type")
	}
	return nil
}

func (r *reader) delta(s *stream, index int64, kind adapt.Kind, subagent string, text jsonx.Value) {
	if s.stopped { // a recorder may keep the deltas and drop the events around them
		r.restart(s, "")
	}
	b := s.at(index)
	if b == nil || b.delivered || b.Kind != kind {
		b = s.add(index, kind, subagent)
	}
	r.out.Delta(&b.Block, text)
	r.turn.hasText = r.turn.hasText || subagent == "" && kind == adapt.Text && b.Shown
}

// restart begins another message. If the last one never stopped, the request is being tried again.
func (r *reader) restart(s *stream, message string) {
	for _, b := range s.blocks {
		if !s.stopped && !b.delivered {
			r.retract(b)
		}
	}
	*s = stream{message: message}
}

func (r *reader) retract(b *block) {
	b.delivered = true
	r.out.Retract(&b.Block, b.call)
}

// abandon retracts the blocks that Claude Code gives up when a response breaks off, although they have been closed.
func (r *reader) abandon(which jsonx.Object, subagent string) {
	if which == nil {
		return
	}
	s := r.stream(subagent)
	if id := which.Text("api_message_id"); id != "" && s.message != "" && id != s.message {
		return
	}
	for _, b := range s.blocks {
		if b.index >= int64(adapt.Amount(which.Get("from_block_index"))) {
			r.retract(b)
		}
	}
}

// retractLines retracts the blocks of the lines that a list of uuids names.
func (r *reader) retractLines(uuids jsonx.Value) {
	for _, uuid := range uuids.Items() {
		for _, b := range r.turn.lines[uuid.Text()] {
			r.retract(b)
		}
		delete(r.turn.lines, uuid.Text())
	}
}

// apiError returns the text of an error that Claude Code prints in the form of a model's reply.
func apiError(line, message jsonx.Object) (string, bool) {
	flagged := line.Get("error") != nil || line.Get("isApiErrorMessage").True()
	if !flagged && message.Text("model") != "<synthetic>" {
		return "", false
	}
	text, _ := adapt.Content(message.Get("content"))
	return text, flagged || strings.HasPrefix(text, "API Error")
}

// assistant reads a line with finished blocks: usually one, sometimes the whole message.
func (r *reader) assistant(line jsonx.Object, subagent string) error {
	o, s, message := r.out, r.stream(subagent), line.Get("message").Object()
	content := message.Get("content")
	if content.IsString() {
		content = jsonx.Value("[" + string(adapt.Fields{}.Text("type", "text").Raw("text", content).JSON()) + "]")
	} else if !content.IsArray() {
		return errors.New(`an assistant line needs the list "message.content"`)
	}
	r.retractLines(line.Get("supersedes"))
	if text, failed := apiError(line, message); failed {
		o.Emit(envelope.ModelFailed, subagent, adapt.Fields{}.Text("code", line.Text("error")).Text("message", text))
		*s = stream{}
		return nil
	}
	if id := message.Text("id"); s.message != "" && id != "" && id != s.message {
		r.restart(s, "")
	}
	for _, item := range content.Items() {
		b, err := r.deliver(s, item.Object(), line, subagent)
		if err != nil {
			return err
		}
		if uuid := line.Text("uuid"); b != nil && uuid != "" {
			r.turn.lines[uuid] = append(r.turn.lines[uuid], b)
		}
	}
	// Without the events around the deltas, nothing else ever clears the list.
	for s.message == "" && len(s.blocks) > 0 && s.blocks[0].delivered {
		s.blocks = s.blocks[1:]
	}
	return nil
}

func (r *reader) deliver(s *stream, content, line jsonx.Object, subagent string) (*block, error) {
	o, kind := r.out, adapt.Text
	switch blockType := content.Text("type"); {
	case isCall(blockType):
		return r.deliverCall(s, content, subagent)
	case strings.HasSuffix(blockType, "tool_result"): // of a tool that the model's provider runs
		return nil, r.toolResult(content, nil, subagent)
	case blockType == "thinking":
		kind = adapt.Reasoning
	case blockType != "text":
		return nil, nil
	}
	b := &block{Block: adapt.Block{Kind: kind, Subagent: subagent}}
	for _, streamed := range s.blocks {
		if streamed.Kind == kind && !streamed.delivered {
			b = streamed
			break
		}
	}
	b.delivered = true
	text := content.Get("text", "thinking")
	switch {
	case !aborted(line):
		o.Complete(&b.Block, text)
	case !b.Shown: // the turn's end will mark it as interrupted
		o.Delta(&b.Block, text)
	}
	r.turn.hasText = r.turn.hasText || subagent == "" && kind == adapt.Text && b.Shown
	return b, nil
}

func aborted(line jsonx.Object) bool { return line.Get("aborted", "isAbortedMidStream").True() }

func (r *reader) deliverCall(s *stream, content jsonx.Object, subagent string) (*block, error) {
	if err := adapt.RequireText(content, "a tool call", "id"); err != nil {
		return nil, err
	}
	o, id, input := r.out, content.Text("id"), content.Get("input")
	b := &block{Block: adapt.Block{Subagent: subagent}, call: o.Call(id)}
	for _, streamed := range s.blocks {
		if streamed.call != nil && streamed.call == b.call && !streamed.delivered {
			b = streamed
		}
	}
	if b.delivered = true; b.ID == "" {
		b.ID = o.NewID()
		if b.call == nil || b.call.Ended {
			b.call = o.StartCall(id, content.Text("name"), subagent, b.ID, input)
		}
	}
	o.Input(b.call, input)
	r.agents.noteCall(id, content.Text("name"), input)
	return b, nil
}
