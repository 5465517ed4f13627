package projection

import "github.com/agentfold/agentfold/internal/jsonx"

// encodedRows holds the JSON of one record's part, entry, node and tool. From one head to the next most rows stay the
// same, and encoding them again would be most of the cost of a commit.
type encodedRows [4][]byte

// forget drops the JSON of a record that has changed or left the head.
func (t *table) forget(r record) {
	if rows, ok := r.(interface{ row() *Row }); ok {
		delete(t.encoded, rows.row().Order)
	}
}

// encodeState gives the same JSON as marshalling s, with its members in another order.
func (t *table) encodeState(s *State) []byte {
	for _, r := range t.hot {
		if b := r.book(); !b.encoded {
			b.encoded = true
			t.forget(r)
		}
	}
	type absent *struct{}
	rest := jsonx.Must(&struct {
		*State
		Messages absent `json:"messages,omitzero"`
		Timeline absent `json:"timeline,omitzero"`
		Graph    absent `json:"graph,omitzero"`
		Tools    absent `json:"tools,omitzero"`
	}{State: s})
	out := append(make([]byte, 0, t.headBytes+512), rest[:len(rest)-1]...)
	out = appendRows(t, append(out, `,"messages":`...), 0, s.Messages)
	out = appendRows(t, append(out, `,"timeline":`...), 1, s.Timeline)
	out = appendRows(t, append(out, `,"graph":`...), 2, s.Graph)
	out = appendRows(t, append(out, `,"tools":`...), 3, s.Tools)
	t.headBytes = len(out)
	return append(out, '}')
}

func appendRows[T any, P rowOf[T]](t *table, out []byte, list int, rows []T) []byte {
	out = append(out, '[')
	for i := range rows {
		order := P(&rows[i]).row().Order
		encoded := t.encoded[order]
		if encoded[list] == nil {
			encoded[list] = jsonx.Must(&rows[i])
			t.encoded[order] = encoded
		}
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, encoded[list]...)
	}
	return append(out, ']')
}
