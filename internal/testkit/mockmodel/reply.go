package mockmodel

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

type object = map[string]any

// reply is what to answer: a text with any reasoning before it, or a tool call.
type reply struct {
	w        http.ResponseWriter
	ctx      context.Context
	stream   bool
	released <-chan struct{} // if set, the text stops after its first word until this is closed
	events   int

	id, model                    string
	text, reasoning, tool, input string
}

// send writes one server-sent event, if the client asked for a stream. Chat Completions' events have no kind.
func (r *reply) send(kind string, event object) {
	if !r.stream || r.ctx.Err() != nil {
		return
	}
	r.w.Header().Set("Content-Type", "text/event-stream")
	if kind != "" {
		event["type"], event["sequence_number"] = kind, r.events
		fmt.Fprintf(r.w, "event: %s\n", kind)
	}
	r.events++
	data, _ := json.Marshal(event)
	fmt.Fprintf(r.w, "data: %s\n\n", data)
	_ = http.NewResponseController(r.w).Flush()
}

// deltas calls send twice: with the first word of a text, and with the rest.
func (r *reply) deltas(text string, send func(string)) {
	cut := strings.IndexAny(text, " :}")
	send(text[:max(cut, 0)])
	if r.released != nil {
		select {
		case <-r.released:
		case <-r.ctx.Done():
		}
	}
	send(text[max(cut, 0):])
}

// finish writes the whole reply, if the client asked for no stream.
func (r *reply) finish(whole object) {
	if !r.stream {
		writeJSON(r.w, http.StatusOK, whole)
	}
}

func writeMessage(r *reply) {
	usage := object{"input_tokens": InputTokens, "cache_read_input_tokens": CacheReadTokens, "cache_creation_input_tokens": 0, "output_tokens": 0}
	message := object{"id": "msg_" + r.id, "type": "message", "role": "assistant", "model": r.model, "content": []object{}, "stop_reason": nil, "usage": usage}
	r.send("message_start", object{"message": message})
	var content []object
	block := func(start object, deltaType, member, text string) {
		index := len(content)
		r.send("content_block_start", object{"index": index, "content_block": start})
		r.deltas(text, func(delta string) {
			r.send("content_block_delta", object{"index": index, "delta": object{"type": deltaType, member: delta}})
		})
		r.send("content_block_stop", object{"index": index})
		if content = append(content, start); member == "partial_json" {
			start["input"] = json.RawMessage(text)
		} else {
			start[member] = text
		}
	}
	if r.reasoning != "" {
		block(object{"type": "thinking", "thinking": "", "signature": "mock"}, "thinking_delta", "thinking", r.reasoning)
	}
	stop := "end_turn"
	if r.tool != "" {
		stop = "tool_use"
		block(object{"type": "tool_use", "id": "toolu_" + r.id, "name": r.tool, "input": object{}}, "input_json_delta", "partial_json", r.input)
	} else {
		block(object{"type": "text", "text": ""}, "text_delta", "text", r.text)
	}
	usage["output_tokens"], message["content"], message["stop_reason"] = OutputTokens, content, stop
	r.send("message_delta", object{"delta": object{"stop_reason": stop, "stop_sequence": nil}, "usage": usage})
	r.send("message_stop", object{})
	r.finish(message)
}

func writeChatCompletion(r *reply) {
	completion := func(kind string, usage any, choices ...object) object {
		return object{"id": "chatcmpl-" + r.id, "object": kind, "created": 1, "model": r.model, "usage": usage, "choices": append([]object{}, choices...)}
	}
	chunk := func(delta object, finish any) {
		r.send("", completion("chat.completion.chunk", nil, object{"index": 0, "delta": delta, "finish_reason": finish}))
	}
	message, finish := object{"role": "assistant", "content": r.text}, "stop"
	chunk(object{"role": "assistant", "content": ""}, nil)
	if r.reasoning != "" {
		message["reasoning_content"] = r.reasoning
		chunk(object{"reasoning_content": r.reasoning}, nil)
	}
	if r.tool != "" {
		call := func(input string) []object {
			return []object{{"index": 0, "id": "call_" + r.id, "type": "function", "function": object{"name": r.tool, "arguments": input}}}
		}
		message["content"], message["tool_calls"], finish = nil, call(r.input), "tool_calls"
		chunk(object{"tool_calls": call("")}, nil)
		r.deltas(r.input, func(delta string) {
			chunk(object{"tool_calls": []object{{"index": 0, "function": object{"arguments": delta}}}}, nil)
		})
	} else {
		r.deltas(r.text, func(delta string) { chunk(object{"content": delta}, nil) })
	}
	chunk(object{}, finish)
	usage := object{
		"prompt_tokens": InputTokens + CacheReadTokens, "completion_tokens": OutputTokens, "total_tokens": InputTokens + CacheReadTokens + OutputTokens,
		"prompt_tokens_details": object{"cached_tokens": CacheReadTokens}, "completion_tokens_details": object{"reasoning_tokens": 0},
	}
	r.send("", completion("chat.completion.chunk", usage))
	if r.stream {
		fmt.Fprint(r.w, "data: [DONE]\n\n")
	}
	r.finish(completion("chat.completion", usage, object{"index": 0, "message": message, "finish_reason": finish}))
}

func writeResponse(r *reply) {
	output := []object{}
	response := object{"id": "resp_" + r.id, "object": "response", "created_at": 1, "model": r.model, "status": "in_progress", "output": output}
	r.send("response.created", object{"response": response})
	var open object
	about := func(kind string, event object) {
		event["item_id"], event["output_index"], event["content_index"], event["summary_index"] = open["id"], len(output), 0, 0
		r.send("response."+kind, event)
	}
	// add streams one item. fill sends its deltas, and returns the finished value of member.
	add := func(item object, member string, fill func() any) {
		open, item["status"] = item, "in_progress"
		about("output_item.added", object{"item": item})
		item[member], item["status"] = fill(), "completed"
		about("output_item.done", object{"item": item})
		output = append(output, item)
	}
	stream := func(kind, member, text string) {
		r.deltas(text, func(delta string) { about(kind+".delta", object{"delta": delta, "logprobs": []object{}}) })
		about(kind+".done", object{member: text, "logprobs": []object{}})
	}
	if r.reasoning != "" {
		add(object{"type": "reasoning", "id": "rs_" + r.id, "summary": []object{}}, "summary", func() any {
			about("reasoning_summary_part.added", object{"part": object{"type": "summary_text", "text": ""}})
			stream("reasoning_summary_text", "text", r.reasoning)
			return []object{{"type": "summary_text", "text": r.reasoning}}
		})
	}
	if r.tool != "" {
		add(object{"type": "function_call", "id": "fc_" + r.id, "call_id": "call_" + r.id, "name": r.tool, "arguments": ""}, "arguments", func() any {
			stream("function_call_arguments", "arguments", r.input)
			return r.input
		})
	} else {
		add(object{"type": "message", "id": "msg_" + r.id, "role": "assistant", "content": []object{}}, "content", func() any {
			part := object{"type": "output_text", "text": "", "annotations": []object{}}
			about("content_part.added", object{"part": part})
			stream("output_text", "text", r.text)
			part["text"] = r.text
			about("content_part.done", object{"part": part})
			return []object{part}
		})
	}
	response["status"], response["output"], response["usage"] = "completed", output, object{
		"input_tokens": InputTokens + CacheReadTokens, "output_tokens": OutputTokens, "total_tokens": InputTokens + CacheReadTokens + OutputTokens,
		"input_tokens_details": object{"cached_tokens": CacheReadTokens}, "output_tokens_details": object{"reasoning_tokens": 0},
	}
	r.send("response.completed", object{"response": response})
	r.finish(response)
}
