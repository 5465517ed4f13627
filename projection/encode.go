package projection

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// From one head to the next most of a state stays the same, and encoding it again would be most of the cost of a commit.
// So each record keeps the JSON of its rows in the four long lists, and the projector keeps that of the rest.
var longLists = [...]string{"messages", "timeline", "graph", "tools"}

// encodedRows is a record's share of the long lists: at most one row in each.
type encodedRows struct {
	order     int64
	json      []byte
	ends      [len(longLists)]int32
	retracted bool // its part is
	inRest    bool // the record has other rows, or the rest repeats one of these
}

// encodedRest is the members of a state that are neither long lists nor change with every event.
type encodedRest struct {
	json    []byte // nil when a record that shows in it has changed
	sources int
}

// encoder is the memory that encoding a head needs only for a moment.
type encoder struct {
	document
	buffer  []byte
	rows    []*encodedRows
	records []rowstore.Record
}

// pooledBytes is the most that an encoder keeps of a page's buffer.
const pooledBytes = 256 << 10

var encoders = sync.Pool{New: func() any { return new(encoder) }}

func (e *encoder) encode(r record, into *encodedRows) {
	rows := &e.Rows
	e.empty()
	r.export(&e.document, 0)
	e.buffer = e.buffer[:0]
	into.ends = [...]int32{encodeRow(e, rows.Messages, into), encodeRow(e, rows.Timeline, into), encodeRow(e, rows.Graph, into), encodeRow(e, rows.Tools, into)}
	into.json = append(into.json[:0], e.buffer...)
	into.retracted = len(rows.Messages) > 0 && rows.Messages[0].State == Retracted
	into.inRest = into.retracted || rows.count() > len(rows.Messages)+len(rows.Timeline)+len(rows.Graph)+len(rows.Tools) ||
		len(rows.Graph) > 0 && (rows.Graph[0].onRoster() || rows.Graph[0].Team) || len(rows.Tools) > 0 && rows.Tools[0].Status.Open()
}

// encodeRow adds the row of a list that has at most one, and returns where it ends.
func encodeRow[T any, P rowOf[T]](e *encoder, rows []T, into *encodedRows) int32 {
	if len(rows) > 0 {
		e.buffer, into.order = jsonx.Append(e.buffer, &rows[0]), P(&rows[0]).row().Order
	}
	return int32(len(e.buffer))
}

// encodePage returns the JSON of a page, and drops the JSON that its records kept for the head.
func (p *Projector) encodePage(records []rowstore.Record) []byte {
	before := p.highestPaged
	p.notePaged(records)
	p.screen.note(records)
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.empty()
	e.add(records, 0)
	e.Fold.Before = &before
	page := jsonx.Append(e.buffer[:0], &e.document)
	if e.empty(); len(page) > pooledBytes {
		return page
	}
	e.buffer = page
	return bytes.Clone(page)
}

// notePaged notes that records have left the head.
func (p *Projector) notePaged(records []rowstore.Record) {
	for _, r := range records {
		p.highestPaged = max(p.highestPaged, orderOf(r))
		if r, ok := r.(shownRecord); ok {
			b := r.base()
			if b.json != nil && b.json.inRest {
				p.rest.json = nil
			}
			b.json, b.Encoded, p.paged = nil, false, true
		}
	}
}

// appendState appends the same JSON as marshalling the state of the hot records and the copies, with its members in
// another order. A copy stands in for a hot part with its Order. It also returns what the fold keeps beside that.
func (p *Projector) appendState(dst []byte, copies map[int64]*copyRow) ([]byte, foldRecords) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	for _, hot := range p.rows.Hot() {
		r, ok := hot.(shownRecord)
		if !ok {
			e.records = append(e.records, hot)
			continue
		}
		if part, ok := r.(*partRow); ok && copies[part.Order] != nil {
			continue
		}
		b := r.base()
		if !b.Encoded {
			if b.Encoded = true; b.json == nil {
				b.json = new(encodedRows)
			}
			wasInRest := b.json.inRest
			if e.encode(r, b.json); wasInRest || b.json.inRest {
				p.rest.json = nil
			}
		}
		if e.rows = append(e.rows, b.json); b.json.inRest {
			e.records = append(e.records, r)
		}
	}
	var inRest []*copyRow
	for _, r := range copies {
		if e.rows = append(e.rows, r.json); r.json.inRest {
			inRest, e.records = append(inRest, r), append(e.records, r)
		}
	}
	slices.SortFunc(inRest, func(a, b *copyRow) int { return cmp.Compare(a.Order, b.Order) })
	if !slices.Equal(inRest, p.screen.inRest) {
		p.screen.inRest, p.rest.json = inRest, nil
	}
	d := exportAll(e.records, 0)
	if !p.paged {
		d.Fold.Retracted = filter(d.Rows.Messages, func(part *Part) bool { return part.State == Retracted })
	}
	dst = append(dst, p.restOf(d.Rows)...)
	runtime, hydration := p.Runtime(), p.Hydration()
	dst = jsonx.Append(append(dst, `,"runtime":`...), &runtime)
	dst = jsonx.Append(append(dst, `,"hydration":`...), &hydration)
	slices.SortFunc(e.rows, func(a, b *encodedRows) int { return cmp.Compare(a.order, b.order) })
	for list := range longLists {
		dst = appendList(dst, list, e.rows, !p.paged)
	}
	clear(e.rows)
	clear(e.records)
	e.rows, e.records = e.rows[:0], e.records[:0]
	return append(dst, '}'), d.Fold
}

// restOf returns the start of a state's object, given the rows of all records that show in the rest.
func (p *Projector) restOf(rows Rows) []byte {
	if p.rest.json == nil || p.rest.sources != p.sourceCount() {
		type absent *struct{}
		state := assemble(p.patchOf(rows), false)
		object := jsonx.Must(&struct {
			*State
			Runtime   absent `json:"runtime,omitzero"`
			Hydration absent `json:"hydration,omitzero"`
			Messages  absent `json:"messages,omitzero"`
			Timeline  absent `json:"timeline,omitzero"`
			Graph     absent `json:"graph,omitzero"`
			Tools     absent `json:"tools,omitzero"`
		}{State: &state})
		p.rest = encodedRest{object[:len(object)-1], p.sourceCount()}
	}
	return p.rest.json
}

// appendList appends one of the long lists as a member. A whole state has no retracted parts.
func appendList(dst []byte, list int, records []*encodedRows, whole bool) []byte {
	dst = append(append(append(dst, `,"`...), longLists[list]...), `":[`...)
	start := len(dst)
	for _, r := range records {
		from := int32(0)
		if list > 0 {
			from = r.ends[list-1]
		}
		if from == r.ends[list] || list == 0 && whole && r.retracted {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = append(dst, r.json[from:r.ends[list]]...)
	}
	return append(dst, ']')
}
