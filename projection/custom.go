package projection

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

const (
	// customBytes is the most that a part holds of its data.
	customBytes = 8 << 10

	sourceData = "data"
)

// updateCustom adds a part of the app's own, or changes the one with its name and id.
func (p *Projector) updateCustom() {
	c := &p.cur
	name, id := truncate(c.payload.Text("name"), titleBytes), truncate(string(idText(c.payload.Get("id"))), detailBytes)
	if !p.requireID(name, "name") {
		return
	}
	var old *partRow
	if id != "" {
		old = rowstore.Find[*partRow](p.rows, customKey, name, id)
	}
	r, patches := old, c.payload.Get("patch") != nil
	sameTurn := r != nil && (r.TurnID == c.scope.TurnID || c.scope.TurnID == "")
	if r != nil && (r.State == Retracted || !sameTurn && !patches && !c.payload.Get("anyTurn").True()) {
		r = nil
	}
	if r != nil && c.late && !patches { // a later event has set the data
		return
	}
	data, err := p.customData(r, patches)
	if err != nil {
		c.inert = true
		p.fault(codeInvalidPayload, "A custom part was refused", name+": "+err.Error())
		return
	}
	if r == nil {
		if old != nil {
			old.noteLength()
			p.supersede(old)
		}
		r = p.addPart(PartCustom, roleAssistant, "", Available)
		r.Text, r.Name, r.ID = name, name, id
	} else {
		r.noteLength()
	}
	r.reshaped = true
	p.edit(r, func() { p.setData(r, data) })
}

// customData returns the data that the current event gives a part, which is nil if it is new.
func (p *Projector) customData(r *partRow, patches bool) (data json.RawMessage, err error) {
	switch given := p.cur.payload.Get("data"); {
	case patches && r == nil:
		return nil, errors.New("there is no part with this name and id to patch")
	case patches:
		if data = r.Data; r.DataRef != "" {
			if source := rowstore.Find[*sourceRow](p.rows, sourceKey, r.DataRef); source != nil {
				data = source.Whole
			}
		}
		if data, err = patchState(jsonx.Value(data), jsonx.Object{}.Set("patch", p.cur.payload.Get("patch"))); err != nil {
			return nil, err
		}
	case given == nil:
		data = json.RawMessage("null")
	default:
		data = json.RawMessage(given)
	}
	switch data = jsonx.Compact(data); {
	case len(data) > envelope.MaxCustomBytes:
		return nil, fmt.Errorf("its data would be larger than the limit of %d MiB", envelope.MaxCustomBytes>>20)
	case jsonx.Deeper(data, envelope.MaxDepth):
		return nil, fmt.Errorf("its data would nest deeper than the limit of %d levels", envelope.MaxDepth)
	}
	return data, nil
}

// setData keeps large data beside the part, where a ref and the next patch find it.
func (p *Projector) setData(r *partRow, data json.RawMessage) {
	if len(data) <= customBytes {
		r.Data, r.DataPreview, r.DataRef = data, "", ""
		return
	}
	r.Data, r.DataPreview, r.DataRef = nil, truncate(string(data[:keptPreview+1]), keptPreview), rowID(sourceData, r.Order)
	p.setSource(r.DataRef, Source{Whole: data})
}
