package claude

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// process is what is known of the Claude Code process beyond its open turn.
type process struct {
	firstTurn  string
	lastResult string // its uuid
	queues     bool   // it reports the life of each prompt that it is sent
	notified   bool   // a task has ended since the last turn, which may start one without a prompt
	deferred   bool   // such a turn has begun, and has yet to show that it is not empty
}

// init starts a turn. Claude Code also starts one to tell the model that a task has ended, and that turn must not pass for
// the answer to a prompt. Newer versions name the prompts of each turn, so those that name none are known.
func (r *reader) init(line jsonx.Object) {
	o, p := r.out, &r.process
	r.setFacts(line, "model", "model", "cwd", "cwd", "permissionMode", "permissionMode",
		"claudeSessionId", "session_id", "claudeCodeVersion", "claude_code_version")
	namesPrompts := slices.ContainsFunc(line.Get("capabilities").Items(), func(v jsonx.Value) bool { return v.Text() == "request_marker_lists_v1" })
	if o.Turn == "" {
		o.Unprompted = namesPrompts && len(line.Get("user_message_uuids").Items()) == 0 && (p.notified || p.queues)
	}
	if p.deferred = o.Unprompted && o.LastTurn == ""; !p.deferred {
		o.OpenTurn()
	}
}

func (r *reader) result(line jsonx.Object) {
	o, p := r.out, &r.process
	uuid := line.Text("uuid")
	repeated := uuid != "" && uuid == p.lastResult
	empty := p.deferred && !line.Get("is_error").True() && adapt.Amount(line.Get("num_turns")) == 0 && line.Text("result") == ""
	if p.lastResult, p.deferred, p.notified = uuid, false, false; o.Turn == "" && (repeated || empty) {
		o.Unprompted = false
		return
	}
	o.OpenTurn()
	if o.Recorded && o.Time.IsZero() {
		o.Time = r.lastTime
	}
	outcome, reason := envelope.TurnCompleted, line.Text("terminal_reason")
	payload := r.spend(line).Number("durationMs", adapt.Amount(line.Get("duration_ms")))
	switch subtype := line.Text("subtype"); {
	case strings.HasPrefix(reason, "aborted") || r.turn.interrupted && subtype != "success":
		outcome, payload = envelope.TurnCanceled, payload.Text("stopReason", cmp.Or(reason, "interrupted"))
	case line.Get("is_error").True() || strings.HasPrefix(subtype, "error"):
		var faults []string
		for _, fault := range line.Get("errors").Items() {
			faults = append(faults, fault.Text())
		}
		if subtype == "success" {
			subtype = "error"
		}
		outcome = envelope.TurnFailed
		payload = payload.Text("stopReason", cmp.Or(reason, subtype)).Text("message", cmp.Or(strings.Join(faults, "\n"), line.Text("result"), subtype))
	default:
		payload = payload.Text("stopReason", line.Text("stop_reason"))
		if !r.turn.hasText { // --output-format json prints this line alone
			o.Complete(&adapt.Block{Kind: adapt.Text}, line.Get("result"))
		}
	}
	o.Result(line.Get("structured_output"))
	r.endTurn(outcome, payload)

	// Claude Code answers prompts that came close together in one turn, but the session queued a turn for each.
	prompts := 0
	for _, uuid := range line.Get("user_message_uuids").Items() {
		if fromInbox(uuid.Text()) {
			if prompts++; prompts > 1 {
				o.EndTurn(outcome, adapt.Fields{}.Text("stopReason", "merged"))
			}
		}
	}
}

var usageNames = []string{"input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"}

// spend returns a turn's usage and cost. The line's "usage" leaves out the subagents. Its "modelUsage" has them, but is
// a running total, like its cost. Only newer versions also state the turn's own share.
func (r *reader) spend(line jsonx.Object) adapt.Fields {
	if share := line.Get("model_usage_since_last_result"); share.IsObject() {
		usage, cost := sumModels(share)
		return adapt.Fields{}.Raw("usage", usage.JSON()).Number("costUsd", cost)
	}
	p := &r.process
	p.firstTurn = cmp.Or(p.firstTurn, r.out.Turn)
	total, _ := sumModels(line.Get("modelUsage"))
	name := p.firstTurn
	if version := r.facts["claudeCodeVersion"]; carriesTotals(version) || version == "" && total != (adapt.Usage{}) {
		name = cmp.Or(line.Text("session_id"), r.facts["claudeSessionId"], name)
	}
	return adapt.Fields{}.Raw("usage", adapt.Usage{}.Plus(line.Get("usage").Object(), usageNames...).JSON()).
		Number("totalCostUsd", adapt.Amount(line.Get("total_cost_usd"))).Raw("totalUsage", total.JSON()).Text("totalsOf", name)
}

func sumModels(byModel jsonx.Value) (usage adapt.Usage, cost float64) {
	for _, m := range byModel.Object() {
		model := m.Value.Object()
		usage = usage.Plus(model, "inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "thinkingTokens")
		cost += adapt.Amount(model.Get("costUSD"))
	}
	return usage, cost
}

// carriesTotals reports whether a version of Claude Code goes on from a session's totals when it resumes the session.
func carriesTotals(version string) bool {
	var numbers []int
	for text := range strings.FieldsFuncSeq(version, func(c rune) bool { return c < '0' || c > '9' }) {
		n, _ := strconv.Atoi(text)
		numbers = append(numbers, n)
	}
	return slices.Compare(numbers, []int{2, 1, 277}) >= 0
}
