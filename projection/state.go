package projection

import (
	"encoding/json"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// State is what a UI shows of a session: the ProjectionState of docs/state.md. Its lists are in the order of their
// rows' Order, and never nil.
type State struct {
	Runtime       Runtime       `json:"runtime"`
	Messages      []Part        `json:"messages"`
	Timeline      []Entry       `json:"timeline"`
	Graph         []Node        `json:"graph"`
	Tools         []Tool        `json:"tools"`
	Actions       []Action      `json:"actions"`
	Artifacts     []Artifact    `json:"artifacts"`
	Evidence      []Artifact    `json:"evidence"`
	Diagnostics   []Diagnostic  `json:"diagnostics"`
	TeamWorkbench TeamWorkbench `json:"teamWorkbench"`
	ReadModel     ReadModel     `json:"readModel"`
	Hydration     Hydration     `json:"hydration"`
	Session       Session       `json:"session"`
}

// Status is the status of a session or of a row. docs/state.md says which values each can have.
type Status string

// The statuses. A session is Canceled; tasks and actions are Cancelled.
const (
	Idle        Status = "idle"
	Queued      Status = "queued"
	Running     Status = "running"
	Waiting     Status = "waiting"
	Blocked     Status = "blocked"
	Completed   Status = "completed"
	Failed      Status = "failed"
	Canceled    Status = "canceled"
	Cancelled   Status = "cancelled"
	Stale       Status = "stale"
	Interrupted Status = "interrupted"
	Streaming   Status = "streaming"
	Final       Status = "final"
	Available   Status = "available"
	Retracted   Status = "retracted"
	Pending     Status = "pending"
	Resolved    Status = "resolved"
	Expired     Status = "expired"
	Live        Status = "live"
	Repairing   Status = "repairing"
	Degraded    Status = "degraded"
)

// Open reports whether a session or a row with this status has yet to end.
func (s Status) Open() bool {
	switch s {
	case Streaming, Running, Waiting, Pending, Queued, Blocked:
		return true
	}
	return false
}

// Runtime says what the session is doing now.
type Runtime struct {
	Status Status `json:"status"`
	// Epoch only rises. It is 0 until a runtime names an epoch.
	Epoch int64 `json:"epoch"`
	// EpochLabel is what runtimes call the current epoch.
	EpochLabel   envelope.Epoch `json:"epochLabel,omitzero"`
	ActiveTurnID string         `json:"activeTurnId,omitempty"`
	ActiveRunID  string         `json:"activeRunId,omitempty"`
	ActiveTaskID string         `json:"activeTaskId,omitempty"`
	// The counts cover the whole session, also where the lists hold only its newest rows.
	PendingActions  int    `json:"pendingActions"`
	AnsweredActions int    `json:"answeredActions,omitzero"` // those of the pending actions that have an answer
	BackgroundWork  int    `json:"backgroundWork"`           // tasks, jobs, subagents and workers that have not ended
	LatestEventID   string `json:"latestEventId,omitempty"`
	LatestSequence  int64  `json:"latestSequence,omitzero"`
	// Rewind is the zero Rewind until the session is rewound.
	Rewind envelope.Rewind `json:"rewind,omitzero"`
}

// Hydration says how far the state can be trusted, and counts what became of the events.
type Hydration struct {
	Status     Status `json:"status"`
	EventCount int64  `json:"eventCount"`
	Duplicates int64  `json:"duplicates"`
	Fenced     int64  `json:"fenced"`
	Invalid    int64  `json:"invalid"`
	Late       int64  `json:"late"` // deltas that turned up after their hole was given up
}

// TeamWorkbench gathers the work of subagents, workers and tasks.
type TeamWorkbench struct {
	HasTeamSurface bool        `json:"hasTeamSurface"`
	RosterNodes    []Node      `json:"rosterNodes"`
	WorkItems      []Node      `json:"workItems"`
	HandoffEvents  []LaneEvent `json:"handoffEvents"`
	ReviewEvents   []LaneEvent `json:"reviewEvents"`
	LaneEvents     []LaneEvent `json:"laneEvents"`
}

// ReadModel is the session by thread and by task.
type ReadModel struct {
	Threads        []Thread `json:"threads"`
	Tasks          []Task   `json:"tasks"`
	PendingActions []Action `json:"pendingActions"`
	SourceCount    int      `json:"sourceCount"`
}

// Session holds what is not history, by name: "usage", "costUsd", the shared app "state", "metrics", "plan", and
// whatever session.updated has set, such as "model", "cwd" and "title".
type Session map[string]json.RawMessage

// Text returns a fact that is text, or "".
func (s Session) Text(name string) string { return jsonx.Value(s[name]).Text() }

// Usage returns the tokens of all turns.
func (s Session) Usage() Usage { return readUsage(jsonx.Value(s[factUsage])) }

// CostUSD returns the cost of all turns.
func (s Session) CostUSD() float64 {
	cost, _ := jsonx.Value(s[factCost]).Float()
	return cost
}

// Usage counts tokens. InputTokens excludes the two cache counts, so all the input is the sum of the three.
type Usage struct {
	InputTokens      int64 `json:"inputTokens,omitzero"`
	OutputTokens     int64 `json:"outputTokens,omitzero"`
	CacheReadTokens  int64 `json:"cacheReadTokens,omitzero"`
	CacheWriteTokens int64 `json:"cacheWriteTokens,omitzero"`
	ReasoningTokens  int64 `json:"reasoningTokens,omitzero"`
}

// Row is what every row has.
type Row struct {
	// Order identifies the row within its list and places it among the rows of all lists. Rows that one event made
	// for one thing, such as a tool call, its part and its node, have the same Order.
	Order int64 `json:"order"`
	// Rev is the number of the event that last changed the row, as Hydration.EventCount counts them. A change that
	// came between two events, such as a lost lease, has the number of the next.
	Rev int64 `json:"rev"`
	// State is empty in a whole state. In a page or a patch it is Retracted for a row that a rewind has withdrawn. A Part
	// has its own State in place of this one.
	State Status `json:"state,omitempty"`
}

// Scope says whose work a row is.
type Scope struct {
	Epoch      int64  `json:"epoch,omitzero"`
	RuntimeID  string `json:"runtimeId,omitempty"`
	ThreadID   string `json:"threadId,omitempty"` // empty for MainThread
	RunID      string `json:"runId,omitempty"`
	TurnID     string `json:"turnId,omitempty"`
	TaskID     string `json:"taskId,omitempty"`
	SubagentID string `json:"subagentId,omitempty"`
}

// MainThread is the thread of events that name none.
const MainThread = "main"

// The values of Work.Cause.
const (
	CauseTurn      = "turn"      // its turn ended
	CauseEpoch     = "epoch"     // a new epoch began
	CauseLease     = "lease"     // its runtime was lost
	CauseSubagent  = "subagent"  // its subagent ended
	CauseRetracted = "retracted" // its attempt was withdrawn
	CauseDeadline  = "deadline"  // the action's expiresAt passed
	CauseRewind    = "rewind"    // a rewind withdrew it
	CauseUnlisted  = "unlisted"  // the task left its runtime's list
	// CauseUnattended is for a turn that was ended while no runtime had it: it was queued, suspended or interrupted.
	CauseUnattended = "unattended"
)

// Work is what the rows that start and end have in common.
type Work struct {
	Row
	Scope
	// Cause is set if the row's end was inferred and not reported.
	Cause string `json:"cause,omitempty"`
	// Was is the status that the row gets back if its lost runtime returns.
	Was Status `json:"was,omitempty"`
	// Durable work outlives epochs and leases. Detached work has outlived its turn.
	Durable  bool `json:"durable,omitzero"`
	Detached bool `json:"detached,omitzero"`
	// Superseded says that the row's id has been used again, and now names a newer row.
	Superseded bool `json:"superseded,omitzero"`

	SourceEventID string         `json:"sourceEventId,omitempty"`
	Refs          []envelope.Ref `json:"refs"`
	CreatedAt     time.Time      `json:"createdAt,omitzero"`
	CompletedAt   time.Time      `json:"completedAt,omitzero"`
}

// The types of Part.
const (
	PartText       = "text"
	PartReasoning  = "reasoning"
	PartTool       = "tool-preview"
	PartArtifact   = "artifact-card"
	PartEvidence   = "evidence-citation"
	PartDiagnostic = "diagnostic-ref"
	PartCustom     = "custom"
)

// Part is one piece of the conversation.
type Part struct {
	PartID string `json:"partId"`
	Type   string `json:"type"`
	Role   string `json:"role"`
	State  Status `json:"state"`
	Text   string `json:"text"`
	// TextFrom is 0 in a whole state. In a head, a page or a patch it may be more: Text then continues the first
	// TextFrom bytes (of UTF-8) of the part's earlier version.
	TextFrom int `json:"textFrom,omitzero"`
	// HalfRune is the first half of a surrogate pair whose second half is still to come.
	HalfRune     rune            `json:"halfRune,omitzero"`
	MessageID    string          `json:"messageId,omitempty"`
	AttemptID    string          `json:"attemptId,omitempty"`
	ToolCallID   string          `json:"toolCallId,omitempty"`
	ArtifactID   string          `json:"artifactId,omitempty"`
	EvidenceID   string          `json:"evidenceId,omitempty"`
	DiagnosticID string          `json:"diagnosticId,omitempty"`
	Attachments  json.RawMessage `json:"attachments,omitzero"`
	// Name, ID and Data are those of a custom part. Data of more than 8 KiB has a preview and a ref in its place.
	Name        string          `json:"name,omitempty"`
	ID          string          `json:"id,omitempty"`
	Data        json.RawMessage `json:"data,omitzero"`
	DataPreview string          `json:"dataPreview,omitempty"`
	DataRef     string          `json:"dataRef,omitempty"`
	// By is who sent a prompt.
	By string `json:"by,omitempty"`
	Work
}

// Entry is one line of the timeline: one event, or all the deltas of one part or of one tool's arguments.
type Entry struct {
	EntryID       string         `json:"entryId"`
	Type          string         `json:"type"`
	Kind          string         `json:"kind"`
	Status        Status         `json:"status"`
	Title         string         `json:"title"`
	Detail        string         `json:"detail,omitempty"`
	EventCount    int64          `json:"eventCount"`
	SourceEventID string         `json:"sourceEventId"`
	Sequence      int64          `json:"sequence,omitzero"`
	Epoch         int64          `json:"epoch,omitzero"`
	TurnID        string         `json:"turnId,omitempty"`
	SubagentID    string         `json:"subagentId,omitempty"`
	NodeOrder     int64          `json:"nodeOrder,omitzero"` // the task, step, subagent or other node that the event is about
	Usage         Usage          `json:"usage,omitzero"`     // of the model call that the event ends
	CostUSD       float64        `json:"costUsd,omitzero"`
	Refs          []envelope.Ref `json:"refs"`
	CreatedAt     time.Time      `json:"createdAt,omitzero"`
	Row
}

// The types of Node.
const (
	NodeTurn     = "turn"
	NodeRun      = "run"
	NodeTask     = "task"
	NodeJob      = "job"
	NodeAttempt  = "attempt"
	NodeStep     = "step"
	NodeSubagent = "subagent"
	NodeWorker   = "worker"
	NodeTool     = "tool"
	NodeAction   = "action"
)

// Node is one node of the execution graph. Ids come again, and two types may share one, so ParentOrder is the link.
type Node struct {
	NodeID      string `json:"nodeId"`
	NodeType    string `json:"nodeType"`
	Status      Status `json:"status"`
	Title       string `json:"title"`
	ParentID    string `json:"parentId,omitempty"`
	ParentOrder int64  `json:"parentOrder,omitzero"`
	// Team marks a work item of the team workbench.
	Team bool `json:"team,omitzero"`
	// Implied marks a node that other events name but that has had no event of its own. It ends with its turn.
	Implied    bool   `json:"implied,omitzero"`
	Background bool   `json:"background,omitzero"`
	ToolCallID string `json:"toolCallId,omitempty"` // the call that started a subagent
	Role       string `json:"role,omitempty"`
	Prompt     string `json:"promptPreview,omitempty"`
	Summary    string `json:"summary,omitempty"`
	// PromptID is the id of the prompt.sent event that asked for a turn.
	PromptID string `json:"promptId,omitempty"`
	// ClaimID is the id of the last claim that won the turn. Attempt is set from the turn's second attempt on.
	ClaimID string `json:"claimId,omitempty"`
	Attempt int    `json:"attempt,omitzero"`
	// WillRetry is set on an interrupted turn that waits for its next attempt.
	WillRetry bool `json:"willRetry,omitzero"`
	// CancelRequested says that a person has asked to cancel a claimed turn.
	CancelRequested bool    `json:"cancelRequested,omitzero"`
	StopReason      string  `json:"stopReason,omitempty"`
	Usage           Usage   `json:"usage,omitzero"`
	CostUSD         float64 `json:"costUsd,omitzero"`
	// StartedAt is when the node left the queue. It is zero for one that was never queued, which started at CreatedAt.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// DurationMs is set if the runtime reported how long the work took.
	DurationMs int64 `json:"durationMs,omitzero"`
	Work
}

// PreviewBytes is the most that a tool's row holds of its input, and of its output.
const PreviewBytes = 2 << 10

// Tool is one call. An input or output over PreviewBytes has a preview and a ref in place of the value. While the
// arguments stream, InputPreview holds them as text.
type Tool struct {
	ToolCallID    string          `json:"toolCallId"`
	Name          string          `json:"name"`
	Status        Status          `json:"status"`
	Input         json.RawMessage `json:"input,omitzero"`
	InputPreview  string          `json:"inputPreview,omitempty"`
	InputRef      string          `json:"inputRef,omitempty"`
	Output        json.RawMessage `json:"output,omitzero"`
	OutputPreview string          `json:"outputPreview,omitempty"`
	OutputRef     string          `json:"outputRef,omitempty"`
	Attachments   json.RawMessage `json:"attachments,omitzero"`
	Progress      string          `json:"progress,omitempty"`
	MessageID     string          `json:"messageId,omitempty"`
	AttemptID     string          `json:"attemptId,omitempty"`
	HalfRune      rune            `json:"halfRune,omitzero"`
	Work
}

// Action is one request to a person.
type Action struct {
	ActionID   string          `json:"actionId"`
	Status     Status          `json:"status"`
	ActionType string          `json:"actionType,omitempty"`
	Title      string          `json:"title"`
	ToolCallID string          `json:"toolCallId,omitempty"`
	Request    json.RawMessage `json:"request,omitzero"`
	// Answer is the first answer that was accepted. Decision is what the runtime reported when it resolved the action.
	Answer   *Answer `json:"answer,omitempty"`
	Decision string  `json:"decision,omitempty"`
	Work
}

// Answer is what a person said to an action.
type Answer struct {
	Decision string          `json:"decision,omitempty"`
	Value    json.RawMessage `json:"value,omitzero"`
	Text     string          `json:"text,omitempty"`
	By       string          `json:"by,omitempty"`
	At       time.Time       `json:"at,omitzero"`
	EventID  string          `json:"eventId"`
}

// Artifact is the latest version of an artifact or of a piece of evidence.
type Artifact struct {
	ID            string          `json:"id"`
	Version       int64           `json:"version"`
	Title         string          `json:"title,omitempty"`
	Status        string          `json:"status,omitempty"`
	Owner         string          `json:"owner,omitempty"`
	Path          string          `json:"path,omitempty"`
	ContentRef    string          `json:"contentRef,omitempty"`
	MimeType      string          `json:"mimeType,omitempty"`
	Preview       string          `json:"preview,omitempty"`
	Metadata      json.RawMessage `json:"metadata,omitzero"`
	SourceEventID string          `json:"sourceEventId"`
	Row
}

// Diagnostic is one fault, or a flood of one fault. It describes the latest occurrence.
type Diagnostic struct {
	ID            string            `json:"id"`
	Code          string            `json:"code"`
	Status        Status            `json:"status"` // failed, blocked, degraded for a warning, or resolved
	Title         string            `json:"title"`
	Detail        string            `json:"detail,omitempty"`
	Count         int64             `json:"count"`
	SourceEventID string            `json:"sourceEventId,omitempty"`
	Position      envelope.Position `json:"position,omitzero"` // where in the log an invalid event stands
	ThreadID      string            `json:"threadId,omitempty"`
	TurnID        string            `json:"turnId,omitempty"`
	CreatedAt     time.Time         `json:"createdAt,omitzero"`
	Row
}

// LaneEvent is one handoff or review fact.
type LaneEvent struct {
	ID         string         `json:"id"`
	Lane       string         `json:"lane"` // handoff or review
	Type       string         `json:"type"`
	Status     Status         `json:"status"`
	Title      string         `json:"title"`
	Detail     string         `json:"detail,omitempty"`
	HandoffID  string         `json:"handoffId,omitempty"`
	ReviewID   string         `json:"reviewId,omitempty"`
	TaskID     string         `json:"taskId,omitempty"`
	SubagentID string         `json:"subagentId,omitempty"`
	From       string         `json:"from,omitempty"`
	To         string         `json:"to,omitempty"`
	Verdict    string         `json:"verdict,omitempty"`
	Refs       []envelope.Ref `json:"refs"`
	CreatedAt  time.Time      `json:"createdAt,omitzero"`
	Row
}

// Thread is a ThreadReadModel. Its three lists are drawn from the state's actions, tools and diagnostics.
type Thread struct {
	SchemaVersion  string       `json:"schemaVersion"`
	RuntimeID      string       `json:"runtimeId"`
	SessionID      string       `json:"sessionId"`
	ThreadID       string       `json:"threadId"`
	Status         Status       `json:"status"`
	ActiveTurnID   string       `json:"activeTurnId,omitempty"`
	PendingActions []Action     `json:"pendingActions"`
	ToolCalls      []Tool       `json:"toolCalls"`
	Incidents      []Diagnostic `json:"incidents"`
	Row
}

// Task is a TaskSnapshot.
type Task struct {
	TaskID       string         `json:"taskId"`
	Objective    string         `json:"objective"`
	Status       Status         `json:"status"`
	ParentTaskID string         `json:"parentTaskId,omitempty"`
	Dependencies []string       `json:"dependencies,omitempty"`
	CurrentRunID string         `json:"currentRunId,omitempty"`
	AttemptIDs   []string       `json:"attemptIds,omitempty"`
	ArtifactRefs []envelope.Ref `json:"artifactRefs,omitempty"`
	EvidenceRefs []envelope.Ref `json:"evidenceRefs,omitempty"`
	Row
}
