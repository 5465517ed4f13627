package claude

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// agents tracks the subagents and the other tasks, such as shell commands in the background. A subagent's lines name
// the call that started it, so that call's id is the subagent's, also in the next process.
type agents struct {
	byCall   map[string]*task // every call that may start a subagent
	byTask   map[string]*task
	commands map[string]string // a description of each shell command of the open turn, by call
}

type task struct {
	id, call                  string
	subagent                  bool // else a plain task, whose id is Claude Code's task id
	description, role, prompt string
	background, announced     bool // announced: by a task_started that did not say which, so only its notification ends it
	started, ended            bool
	run                       string // the id of its current run; ids sort in the order of the runs
	resumed                   bool   // it has had an earlier run
	durationMs                float64
}

func (a *agents) subagent(call string) *task {
	t := a.byCall[call]
	if t == nil {
		t = &task{id: call, call: call, subagent: true}
		a.byCall[call] = t
	}
	return t
}

func (a *agents) noteCall(id, name string, input jsonx.Value) {
	switch name {
	case "Agent", "Task":
		a.subagent(id).describe(input.Object())
	case "Bash", "PowerShell":
		a.commands[id] = input.Object().Text("description", "command")
	}
}

func (t *task) describe(from jsonx.Object) {
	t.description = cmp.Or(t.description, from.Text("description", "task_description"))
	t.role = cmp.Or(t.role, from.Text("subagent_type", "agentType"))
	t.prompt = cmp.Or(t.prompt, from.Text("prompt"))
	t.background = t.background || from.Get("run_in_background", "is_backgrounded").True()
}

// owner returns the subagent that a line belongs to, or "". It starts one whose opening line is missing.
func (r *reader) owner(line jsonx.Object) string {
	call := line.Text("parent_tool_use_id")
	if call == "" {
		return ""
	}
	t := r.agents.subagent(call)
	if !t.started {
		if r.out.LastTurn == "" {
			r.out.OpenTurn()
		}
		t.describe(line)
		r.start(t)
	}
	return t.id
}

func (r *reader) emitTask(t *task, asSubagent, asTask string, payload adapt.Fields) *envelope.Event {
	if t.subagent {
		return r.out.Emit(asSubagent, t.id, payload)
	}
	e := r.out.Emit(asTask, "", payload)
	e.TaskID = t.id
	return e
}

func (r *reader) start(t *task) {
	if t.started {
		return
	}
	t.started = true
	r.allowed(t.call)
	payload := adapt.Fields{}.Text("description", t.description).Text("role", t.role).Text("prompt", t.prompt).Flag("background", t.background).Flag("resumed", t.resumed)
	if call := r.out.Call(t.call); call != nil && t.subagent {
		payload = payload.Text("parentSubagentId", call.Subagent)
	}
	e := r.emitTask(t, envelope.SubagentStarted, envelope.TaskStarted, payload)
	e.ToolCallID, e.TurnID = r.out.CallID(t.call), r.out.Turn
}

func (r *reader) toBackground(t *task) {
	was := t.background
	if t.background = true; t.started && !was && !t.ended && t.subagent {
		r.out.Emit(envelope.SubagentProgress, t.id, adapt.Fields{}.Flag("background", true))
	}
}

// endings gives, for each status that ends a task, the event of a subagent and that of any other task.
var endings = map[string][2]string{
	"completed": {envelope.SubagentCompleted, envelope.TaskCompleted},
	"failed":    {envelope.SubagentFailed, envelope.TaskFailed},
	"stopped":   {envelope.SubagentCancelled, envelope.TaskCancelled},
	"killed":    {envelope.SubagentCancelled, envelope.TaskCancelled},
}

// finish ends a task if the status is one of those that do.
func (r *reader) finish(t *task, status, summary string) {
	ending, ok := endings[status]
	if !ok || t.ended {
		return
	}
	t.started, t.ended = true, true // an earlier process may have started it
	delete(r.streams, t.id)
	// Without a summary, the last progress message would remain as the summary.
	r.emitTask(t, ending[0], ending[1], adapt.Fields{}.Text("summary", cmp.Or(summary, t.description)).Number("durationMs", t.durationMs))
}

// shellTask matches the ids that Claude Code gives to shell commands in the background.
var shellTask = regexp.MustCompile(`^b[0-9a-z]{5,9}$`)

// findTask returns the task that a line is about. One that this input has not seen start may be an earlier process's.
func (r *reader) findTask(id, call, taskType string, starts bool) *task {
	a := &r.agents
	if t := a.byTask[id]; t != nil && (!starts || !t.ended || t.call == call) {
		return t
	}
	agent := strings.Contains(taskType, "agent") || taskType == "" && (a.byCall[call] != nil || r.out.Call(call) == nil && !shellTask.MatchString(id))
	t := &task{id: id, call: call}
	switch {
	case agent && call != "":
		t = a.subagent(call)
	case taskType != "":
		t.subagent = agent
	}
	a.byTask[id] = t
	return t
}

func (r *reader) task(subtype string, line jsonx.Object) {
	id, taskType := line.Text("task_id"), line.Text("task_type")
	if id == "" || line.Get("ambient", "skip_transcript").True() && r.agents.byTask[id] == nil {
		r.agents.byTask[id] = &task{started: true, ended: true} // housekeeping, which the session does not show
		return
	}
	if taskType == "" && line.Get("subagent_type") != nil {
		taskType = "agent"
	}
	if subtype == "task_updated" && r.agents.byTask[id] == nil {
		return // it does not say whose it is; the notification that follows does
	}
	t := r.findTask(id, line.Text("tool_use_id"), taskType, subtype == "task_started")
	run := line.Text("run_id")
	if run != "" && run < t.run {
		return // it is late, and about an earlier run
	}
	if subtype == "task_started" && t.ended && (run == "" || run != t.run) {
		t.started, t.ended, t.resumed = false, false, true
	}
	t.run = cmp.Or(run, t.run)
	switch patch := line.Get("patch").Object(); subtype {
	case "task_started":
		if r.out.LastTurn == "" {
			r.out.OpenTurn()
		}
		if line.Get("is_backgrounded").True() {
			r.toBackground(t)
		}
		t.announced = line.Get("is_backgrounded") == nil
		t.describe(line)
		r.start(t)
	case "task_progress":
		if r.start(t); !t.ended {
			r.emitTask(t, envelope.SubagentProgress, envelope.TaskProgress, adapt.Fields{}.Text("summary", line.Text("summary", "description")))
		}
	case "task_updated":
		if patch.Get("is_backgrounded").True() {
			r.toBackground(t)
		}
		r.finish(t, patch.Text("status"), patch.Text("error"))
	default:
		r.process.notified, t.durationMs = true, adapt.Amount(line.Get("usage").Object().Get("duration_ms"))
		r.finish(t, line.Text("status"), line.Text("summary"))
		if other := r.agents.byCall[t.call]; other != nil && other.started { // a task that turned out to have lines of its own
			r.finish(other, line.Text("status"), line.Text("summary"))
		}
	}
}

// agentResult ends a subagent with the call that started it, unless that call only launched it.
func (r *reader) agentResult(call string, failed bool, line jsonx.Object) {
	t := r.agents.byCall[call]
	if t == nil || t.ended {
		return
	}
	result := line.Get("tool_use_result", "toolUseResult").Object()
	if id := result.Text("agentId"); id != "" {
		if r.agents.byTask[id] = t; !t.started && isTranscript(line) {
			t.id = id // its own transcript uses only this id
		}
	}
	t.durationMs = adapt.Amount(result.Get("totalDurationMs"))
	switch status := result.Text("status"); {
	case failed:
		if t.started {
			r.finish(t, "failed", "")
		}
	case strings.HasSuffix(status, "_launched") || status != "completed" && (t.background || t.announced):
		r.toBackground(t)
		r.start(t)
	default:
		r.start(t)
		r.finish(t, "completed", "")
	}
}

// shellResult starts the task of a command that has moved to the background. A transcript has no task_started.
func (r *reader) shellResult(call string, line jsonx.Object) {
	id := line.Get("tool_use_result", "toolUseResult").Object().Text("backgroundTaskId")
	if id == "" || r.agents.byTask[id] != nil || !isTranscript(line) {
		return
	}
	t := &task{id: id, call: call, background: true, description: r.agents.commands[call]}
	r.agents.byTask[id] = t
	r.out.Aside(func() { r.start(t) })
}

// notification reads the text with which Claude Code tells the model that a task has ended.
func (r *reader) notification(text string) {
	if t := cmp.Or(r.agents.byTask[tag(text, "task-id")], r.agents.byCall[tag(text, "tool-use-id")]); t != nil {
		r.finish(t, tag(text, "status"), tag(text, "summary"))
	}
}

// tag returns the text between <name> and </name>.
func tag(text, name string) string {
	_, text, _ = strings.Cut(text, "<"+name+">")
	text, _, _ = strings.Cut(text, "</"+name+">")
	return strings.TrimSpace(text)
}
