package projection

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// The facts that the fold keeps itself.
const (
	factUsage = "usage"
	factCost  = "costUsd"
	factState = "state"
)

// maxAppState bounds the shared app state, all of which each patch has to read.
const maxAppState = 1 << 20

// factRow is one member of State.Session.
type factRow struct {
	shown
	name  string
	value []byte
	at    int64
}

func (r *factRow) AppendKey(dst []byte) []byte { return rowstore.AppendKey(dst, factKey, r.name) }
func (r *factRow) Size() int                   { return 10 + 2*len(r.name) + len(r.value) }
func (r *factRow) Revision() int64             { return r.at }

func (r *factRow) export(d *document, since int64) {
	if r.at <= since {
		return
	}
	if d.Rows.Session == nil {
		d.Rows.Session, d.Fold.Facts = Session{}, map[string]int64{}
	}
	d.Rows.Session[r.name], d.Fold.Facts[r.name] = r.value, r.at
}

func (p *Projector) fact(name string) jsonx.Value {
	if r := rowstore.Find[*factRow](p.rows, factKey, name); r != nil {
		return r.value
	}
	return nil
}

func (p *Projector) setFact(name string, value []byte) {
	if value = jsonx.Compact(value); len(value) == 0 {
		return
	}
	r := cmp.Or(rowstore.Find[*factRow](p.rows, factKey, name), &factRow{name: name})
	if string(r.value) != string(value) {
		r.value, r.at = value, p.nextRev()
		p.rows.Put(r)
		p.core.note(name, value)
	}
}

func keepAs(name string) handler {
	return func(p *Projector) { p.setFact(name, p.cur.event.Payload) }
}

func (p *Projector) updateSession() {
	for _, m := range p.cur.payload {
		switch name := strings.ToValidUTF8(string(m.Name), "\uFFFD"); name {
		case factUsage, factCost: // these are sums over the turns
		case factState:
			p.setAppState(m.Value, nil)
		case factTitle:
			p.setRuntimeTitle(m.Value)
		default:
			p.setFact(name, m.Value)
		}
	}
}

func (p *Projector) replaceAppState() {
	state := p.cur.payload.Get("state", "snapshot")
	if state == nil {
		// A payload that is the state itself must not pass for an order to clear it.
		if slices.ContainsFunc(p.cur.payload, func(m jsonx.Member) bool { return m.Value.Present() }) {
			p.setAppState(nil, errors.New(`its payload has no "state"`))
			return
		}
		state = jsonx.Value("null")
	}
	p.setAppState(state, nil)
}

func (p *Projector) patchAppState() {
	delta := p.cur.payload
	if inner := delta.Get("stateDelta"); inner.IsObject() {
		delta = inner.Object()
	}
	p.setAppState(patchState(p.fact(factState), delta))
}

func (p *Projector) setAppState(state []byte, err error) {
	switch {
	case err != nil:
	case len(state) > maxAppState && len(jsonx.Compact(state)) > maxAppState:
		err = fmt.Errorf("the shared state would be larger than the limit of %d MiB", maxAppState>>20)
	case jsonx.Deeper(state, envelope.MaxDepth):
		err = fmt.Errorf("the shared state would nest deeper than the limit of %d levels", envelope.MaxDepth)
	default:
		p.setFact(factState, state)
		return
	}
	p.cur.inert = true
	p.fault(codeStateRefused, "A change to the shared state was refused", err.Error())
}

// patchState applies all of a delta's operations, or none.
func patchState(state jsonx.Value, delta jsonx.Object) (patched []byte, err error) {
	target := strings.Split(strings.TrimPrefix(cmp.Or(delta.Text("target"), factState), "session."), ".")
	if target[0] != factState {
		return nil, fmt.Errorf("its target %q is derived from the events; only %q can be patched", target[0], factState)
	}
	operations := delta.Get("patch", "ops", "delta")
	if !operations.IsArray() {
		return nil, errors.New(`it has no "patch" array`)
	}
	if !state.Present() {
		state = jsonx.Value("{}")
	}
	return jsonx.Patch(state, target[1:], operations.Items(), maxAppState)
}
