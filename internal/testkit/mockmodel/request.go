package mockmodel

import (
	"cmp"
	"encoding/json"
	"strings"
)

// requestBody is a request of any of the three APIs.
type requestBody struct {
	Model    string
	Stream   bool
	Messages items
	Input    items
	Tools    []struct {
		Name     string
		Function struct{ Name string }
	}
}

// item is a message, a block of its content, or an item of the Responses API.
type item struct {
	Role, Type, Text string
	Content, Output  items
}

// items is a list, or a string that stands for one text.
type items []item

func (list *items) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]item)(list))
	}
	*list = items{{Type: "text"}}
	return json.Unmarshal(data, &(*list)[0].Text)
}

func (list items) text() string {
	var text strings.Builder
	for _, block := range list {
		text.WriteString(block.Text)
	}
	return text.String()
}

func (b requestBody) summary() Request {
	r := Request{Model: b.Model}
	for _, tool := range b.Tools {
		r.Tools = append(r.Tools, cmp.Or(tool.Name, tool.Function.Name))
	}
	r.add(append(b.Messages, b.Input...))
	return r
}

func (r *Request) add(list items) {
	for _, it := range list {
		switch {
		case it.Role == "user":
			r.add(it.Content)
		case it.Role == "tool", it.Type == "tool_result", it.Type == "function_call_output":
			result, _, _ := strings.Cut(it.Content.text()+it.Output.text(), "<system-reminder>")
			r.Result = new(strings.TrimSpace(result))
		case strings.Contains(it.Type, "image"):
			r.Images++
		case it.Text != "" && !strings.HasPrefix(it.Text, "<") && !strings.HasPrefix(it.Text, "[Image"):
			r.Prompts, r.Result = append(r.Prompts, strings.TrimSpace(it.Text)), nil
		}
	}
}
