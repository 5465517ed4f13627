package projection

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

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
	// The state is patched as a member of a wrapper, so that a path can name the whole of it.
	prefix := ""
	for _, name := range target {
		prefix += "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(name)
	}
	var patch jsonpatch.Patch
	for _, item := range operations.Items() {
		operation := item.Object()
		for _, name := range []string{"path", "from"} {
			if pointer := operation.Get(name); pointer.IsString() {
				if text := pointer.Text(); text != "" && text[0] != '/' {
					return nil, fmt.Errorf("its %s %q does not start with a slash", name, text)
				}
				operation = operation.Set(name, jsonx.String(prefix+pointer.Text()))
			}
		}
		decoded, err := jsonpatch.DecodePatch(append(operation.Append([]byte("[")), ']'))
		if err != nil {
			return nil, errors.New("an operation is not as RFC 6902 defines it")
		}
		patch = append(patch, decoded...)
	}
	if !state.Present() {
		state = jsonx.Value("{}")
	}
	defer func() {
		if recover() != nil { // the library dereferences some nulls
			patched, err = nil, errors.New("an operation does not fit the state")
		}
	}()
	patched, err = patch.ApplyWithOptions(jsonx.Object{}.Set(factState, state).Append(nil), &jsonpatch.ApplyOptions{AccumulatedCopySizeLimit: maxAppState})
	if err != nil {
		return nil, err
	}
	if patched = jsonx.Value(patched).Object().Get(factState); patched == nil {
		patched = []byte("null")
	}
	return patched, nil
}

// readUsage also reads AG-UI's names for the cache's counts. Under those, the input count includes them.
func readUsage(v jsonx.Value) Usage {
	o := v.Object()
	count := func(names ...string) int64 {
		if n, whole := o.Get(names...).Int(); whole && n > 0 {
			return n
		}
		return 0
	}
	input := count("inputTokens", "input_tokens")
	if included := count("cachedInputTokens") + count("cacheWriteInputTokens"); included <= input {
		input -= included
	}
	return Usage{
		input, count("outputTokens", "output_tokens"),
		count("cacheReadTokens", "cachedInputTokens"), count("cacheWriteTokens", "cacheWriteInputTokens"), count("reasoningTokens"),
	}
}

func (u Usage) plus(v Usage) Usage {
	sum := func(a, b int64) int64 { return min(a+b, 1<<53) }
	return Usage{
		sum(u.InputTokens, v.InputTokens), sum(u.OutputTokens, v.OutputTokens), sum(u.CacheReadTokens, v.CacheReadTokens),
		sum(u.CacheWriteTokens, v.CacheWriteTokens), sum(u.ReasoningTokens, v.ReasoningTokens),
	}
}

func readCost(v jsonx.Value) float64 {
	if cost, ok := v.Float(); ok && cost > 0 && cost < 1e15 {
		return cost
	}
	return 0
}

// addCost rounds to a billionth of a dollar, so that sums show no binary dust.
func addCost(a, b float64) float64 { return math.Round((a+b)*1e9) / 1e9 }
