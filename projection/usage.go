package projection

import (
	"cmp"
	"math"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// spend is tokens and their cost.
type spend struct {
	Usage   Usage   `json:"usage,omitzero"`
	CostUSD float64 `json:"costUsd,omitzero"`
}

func (s spend) plus(t spend) spend {
	return spend{s.Usage.plus(t.Usage), addCost(s.CostUSD, t.CostUSD)}
}

// beyond returns what s has more than t.
func (s spend) beyond(t spend) spend {
	return spend{s.Usage.combine(t.Usage, func(a, b int64) int64 { return max(a-b, 0) }), max(addCost(s.CostUSD, -t.CostUSD), 0)}
}

func (c *current) spend() spend {
	return spend{readUsage(c.payload.Get("usage")), readCost(c.payload.Get("costUsd"))}
}

// totalRow is the last that was reported of a running total.
type totalRow struct {
	rowstore.Meta `json:"-"`
	Name          string `json:"name"`
	Last          spend  `json:"last"`
}

func (r *totalRow) AppendKey(dst []byte) []byte { return rowstore.AppendKey(dst, totalKey, r.Name) }
func (r *totalRow) Size() int                   { return 150 + len(r.Name) }
func (r *totalRow) Revision() int64             { return 0 }
func (r *totalRow) export(d *document, _ int64) { d.Fold.Totals = append(d.Fold.Totals, *r) }

// turnSpend returns what the turn that the current event ends has spent: as it says, or as its running totals have risen.
func (p *Projector) turnSpend() spend {
	c := &p.cur
	own, total := c.spend(), spend{CostUSD: readCost(c.payload.Get("totalCostUsd"))}
	name := c.payload.Text("totalsOf")
	if name != "" {
		total.Usage = readUsage(c.payload.Get("totalUsage"))
	}
	if total == (spend{}) || c.totalCost == nil {
		return own
	}
	last, knowsUsage := spend{CostUSD: *c.totalCost}, *c.totalCost == 0
	if *c.totalCost = total.CostUSD; name != "" {
		r := rowstore.Find[*totalRow](p.rows, totalKey, name)
		if r == nil {
			r = &totalRow{Name: name}
		} else {
			last, knowsUsage = r.Last, true
		}
		r.Last = total
		p.rows.Put(r)
	}
	rise := total.beyond(last)
	// Totals that fell, or rose by less than the turn is known to have used, have started again.
	if last.beyond(total) != (spend{}) || total.Usage != (Usage{}) && rise.Usage.OutputTokens < own.Usage.OutputTokens {
		rise = total
	}
	if total.Usage == (Usage{}) || !knowsUsage {
		rise.Usage = own.Usage
	}
	rise.CostUSD = cmp.Or(rise.CostUSD, own.CostUSD)
	return rise
}

// countTurn counts a turn's spend, of which its messages may have reported a part or all.
func (p *Projector) countTurn(turn *nodeRow) {
	if t := p.cur.thread; t.machine.Unassigned != (spend{}) {
		p.addToNode(turn, t.machine.Unassigned)
		t.machine.Unassigned = spend{}
		p.rows.Put(t)
	}
	p.count(turn, p.turnSpend().beyond(spend{turn.Usage, turn.CostUSD}))
}

// countMessage counts the spend that the end of a message reports, once for each message id.
func (p *Projector) countMessage(messageID string) {
	c := &p.cur
	s := c.spend()
	if s == (spend{}) || messageID != "" && !p.rows.See(seenUsage, keyOf(p.scopeName(), messageID)) {
		return
	}
	if c.entry != nil {
		c.entry.Usage, c.entry.CostUSD = s.Usage, s.CostUSD
	}
	turn := p.findNode(NodeTurn, c.scope.TurnID)
	if turn == nil {
		c.thread.machine.Unassigned = c.thread.machine.Unassigned.plus(s)
		p.rows.Put(c.thread)
	}
	p.addToNode(p.findNode(NodeSubagent, c.scope.SubagentID), s)
	p.count(turn, s)
}

// countApart counts spend that no turn's usage includes.
func (p *Projector) countApart() {
	p.count(p.findNode(NodeSubagent, p.cur.scope.SubagentID), p.cur.spend())
}

// count adds to the session, and to a node if there is one.
func (p *Projector) count(node *nodeRow, s spend) {
	p.outcome.Usage, p.outcome.CostUSD = p.outcome.Usage.plus(s.Usage), addCost(p.outcome.CostUSD, s.CostUSD)
	if s.Usage != (Usage{}) {
		p.setFact(factUsage, jsonx.Must(readUsage(p.fact(factUsage)).plus(s.Usage)))
	}
	if s.CostUSD > 0 {
		p.setFact(factCost, jsonx.Must(addCost(readCost(p.fact(factCost)), s.CostUSD)))
	}
	p.addToNode(node, s)
}

func (p *Projector) addToNode(node *nodeRow, s spend) {
	if node != nil && s != (spend{}) {
		p.edit(node, func() { node.Usage, node.CostUSD = node.Usage.plus(s.Usage), addCost(node.CostUSD, s.CostUSD) })
	}
}

// readUsage also reads the names of Anthropic, OpenAI, AG-UI and the AI SDK. All but the first include the cache's
// counts in the input count.
func readUsage(v jsonx.Value) Usage {
	if !v.IsObject() {
		return Usage{}
	}
	o := v.Object()
	count := func(from jsonx.Object, names ...string) int64 {
		n, _ := from.Get(names...).Int()
		return min(max(n, 0), 1<<53)
	}
	in := o.Get("prompt_tokens_details", "input_tokens_details", "inputTokenDetails").Object()
	out := o.Get("completion_tokens_details", "output_tokens_details", "outputTokenDetails").Object()
	read := cmp.Or(count(o, "cachedInputTokens"), count(in, "cached_tokens", "cacheReadTokens"))
	written := cmp.Or(count(o, "cacheWriteInputTokens"), count(in, "cacheWriteTokens"))
	input := count(o, "inputTokens", "input_tokens", "prompt_tokens", "promptTokens")
	if read+written <= input {
		input -= read + written
	}
	return Usage{
		input, count(o, "outputTokens", "output_tokens", "completion_tokens", "completionTokens"),
		cmp.Or(count(o, "cacheReadTokens", "cache_read_input_tokens"), read),
		cmp.Or(count(o, "cacheWriteTokens", "cache_creation_input_tokens"), written),
		cmp.Or(count(o, "reasoningTokens"), count(out, "reasoning_tokens", "reasoningTokens")),
	}
}

func (u Usage) plus(v Usage) Usage {
	return u.combine(v, func(a, b int64) int64 { return min(a+b, 1<<53) })
}

func (u Usage) combine(v Usage, f func(a, b int64) int64) Usage {
	return Usage{
		f(u.InputTokens, v.InputTokens), f(u.OutputTokens, v.OutputTokens), f(u.CacheReadTokens, v.CacheReadTokens),
		f(u.CacheWriteTokens, v.CacheWriteTokens), f(u.ReasoningTokens, v.ReasoningTokens),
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
