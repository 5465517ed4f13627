package envelope

import "slices"

// The event types that runtimes publish. docs/events.md gives each one's payload and effect.
//
// A new one is declared here and listed in types, below. projection/handlers.go has the remaining steps.
const (
	SessionCreated = "session.created"
	SessionUpdated = "session.updated"
	SessionClaimed = "session.claimed"

	TurnSubmitted = "turn.submitted"
	TurnClaimed   = "turn.claimed"
	TurnStarted   = "turn.started"
	TurnSuspended = "turn.suspended"
	TurnCompleted = "turn.completed"
	TurnFailed    = "turn.failed"
	TurnCanceled  = "turn.canceled"

	RunStarted    = "run.started"
	RunStatus     = "run.status"
	RunCompleted  = "run.completed"
	RunFailed     = "run.failed"
	StepStarted   = "step.started"
	StepCompleted = "step.completed"
	StepFailed    = "step.failed"

	ModelRequested   = "model.requested"
	ModelDelta       = "model.delta"
	ModelCompleted   = "model.completed"
	ModelFailed      = "model.failed"
	MessageRetracted = "message.retracted"
	CustomUpdated    = "custom.updated"
	HistoryRewound   = "history.rewound"
	MessagesSnapshot = "messages.snapshot"

	ReasoningDelta     = "reasoning.delta"
	ReasoningSummary   = "reasoning.summary"
	ReasoningCompleted = "reasoning.completed"
	PlanDelta          = "plan.delta"
	PlanFinal          = "plan.final"

	ToolStarted         = "tool.started"
	ToolArgs            = "tool.args"
	ToolProgress        = "tool.progress"
	ToolResult          = "tool.result"
	ToolFailed          = "tool.failed"
	ToolCatalogResolved = "tool.catalog.resolved"
	OutputSpilled       = "output.spilled"

	ActionRequired  = "action.required"
	ActionResolved  = "action.resolved"
	ActionCancelled = "action.cancelled"
	ActionExpired   = "action.expired"

	PermissionRequested = "permission.requested"
	PermissionEvaluated = "permission.evaluated"
	PermissionResolved  = "permission.resolved"
	PermissionDenied    = "permission.denied"
	SandboxApplied      = "sandbox.applied"
	SandboxBlocked      = "sandbox.blocked"
	SandboxViolation    = "sandbox.violation"

	ArtifactChanged   = "artifact.changed"
	ArtifactVersioned = "artifact.versioned"
	ArtifactExported  = "artifact.exported"
	EvidenceChanged   = "evidence.changed"
	EvidenceExported  = "evidence.exported"
	ReviewRequested   = "review.requested"
	ReviewVerdict     = "review.verdict"

	TaskCreated          = "task.created"
	TaskQueued           = "task.queued"
	TaskStarted          = "task.started"
	TaskProgress         = "task.progress"
	TaskUpdated          = "task.updated"
	TaskBlocked          = "task.blocked"
	TaskRetrying         = "task.retrying"
	TaskCompleted        = "task.completed"
	TaskFailed           = "task.failed"
	TaskCancelled        = "task.cancelled"
	TasksSnapshot        = "tasks.snapshot"
	TaskAttemptStarted   = "task.attempt.started"
	TaskAttemptCompleted = "task.attempt.completed"
	TaskAttemptFailed    = "task.attempt.failed"
	JobCreated           = "job.created"
	JobStarted           = "job.started"
	JobProgress          = "job.progress"
	JobCompleted         = "job.completed"
	JobFailed            = "job.failed"
	JobCancelled         = "job.cancelled"

	SubagentStarted   = "subagent.started"
	SubagentProgress  = "subagent.progress"
	SubagentCompleted = "subagent.completed"
	SubagentFailed    = "subagent.failed"
	SubagentCancelled = "subagent.cancelled"
	WorkerStarted     = "worker.started"
	WorkerProgress    = "worker.progress"
	WorkerCompleted   = "worker.completed"
	WorkerFailed      = "worker.failed"
	WorkerCancelled   = "worker.cancelled"
	HandoffRequested  = "handoff.requested"
	HandoffAccepted   = "handoff.accepted"
	HandoffCompleted  = "handoff.completed"
	HandoffFailed     = "handoff.failed"
	ChannelOpened     = "channel.opened"
	ChannelMessage    = "channel.message"
	ChannelClosed     = "channel.closed"

	ContextAttached  = "context.attached"
	ContextResolved  = "context.resolved"
	HistoryCompacted = "history.compacted"
	SnapshotUpdated  = "snapshot.updated"
	StreamRepaired   = "stream.repaired"
	StateSnapshot    = "state.snapshot"
	StateDelta       = "state.delta"

	FileRead       = "file.read"
	FileChanged    = "file.changed"
	PatchStarted   = "patch.started"
	PatchApplied   = "patch.applied"
	PatchFailed    = "patch.failed"
	CommandStarted = "command.started"
	CommandOutput  = "command.output"
	CommandExited  = "command.exited"
	TestStarted    = "test.started"
	TestCompleted  = "test.completed"

	RuntimeNotice  = "runtime.notice"
	RuntimeWarning = "runtime.warning"
	RuntimeError   = "runtime.error"
	MetricsChanged = "metrics.changed"
	UsageReported  = "usage.reported"

	LeaseRenewed  = "lease.renewed"
	LeaseReleased = "lease.released"

	// FileStored carries the content of a file in an export. It changes no state.
	FileStored = "file.stored"

	// Invalid stands for input that was not a valid event. Its Detail says why.
	Invalid = "event.invalid"
)

// The control types: what people, operators and workers put into the log.
const (
	ActionAnswered  = "action.answered"
	CancelRequested = "cancel.requested"
	PromptSent      = "prompt.sent"
	RetryRequested  = "retry.requested"
	RewindRequested = "rewind.requested"
	SessionEdited   = "session.edited"
	SessionForked   = "session.forked"
	SessionDeleted  = "session.deleted"
	ClockTick       = "clock.tick"
)

// MaxCustomBytes bounds the data of a custom part.
const MaxCustomBytes = 1 << 20

var controlTypes = []string{
	ActionAnswered, CancelRequested, PromptSent, RetryRequested, RewindRequested, SessionEdited, SessionForked, SessionDeleted, ClockTick,
}

// types is the one table of known types.
var types = slices.Concat(controlTypes, []string{
	SessionCreated, SessionUpdated, SessionClaimed,
	TurnSubmitted, TurnClaimed, TurnStarted, TurnSuspended, TurnCompleted, TurnFailed, TurnCanceled,
	RunStarted, RunStatus, RunCompleted, RunFailed, StepStarted, StepCompleted, StepFailed,
	ModelRequested, ModelDelta, ModelCompleted, ModelFailed, MessageRetracted, MessagesSnapshot, HistoryRewound, CustomUpdated,
	ReasoningDelta, ReasoningSummary, ReasoningCompleted, PlanDelta, PlanFinal,
	ToolStarted, ToolArgs, ToolProgress, ToolResult, ToolFailed, ToolCatalogResolved, OutputSpilled,
	ActionRequired, ActionResolved, ActionCancelled, ActionExpired,
	PermissionRequested, PermissionEvaluated, PermissionResolved, PermissionDenied, SandboxApplied, SandboxBlocked, SandboxViolation,
	ArtifactChanged, ArtifactVersioned, ArtifactExported, EvidenceChanged, EvidenceExported, ReviewRequested, ReviewVerdict,
	TaskCreated, TaskQueued, TaskStarted, TaskProgress, TaskUpdated, TaskBlocked, TaskRetrying,
	TaskCompleted, TaskFailed, TaskCancelled, TasksSnapshot, TaskAttemptStarted, TaskAttemptCompleted, TaskAttemptFailed,
	JobCreated, JobStarted, JobProgress, JobCompleted, JobFailed, JobCancelled,
	SubagentStarted, SubagentProgress, SubagentCompleted, SubagentFailed, SubagentCancelled, WorkerStarted, WorkerProgress,
	WorkerCompleted, WorkerFailed, WorkerCancelled, HandoffRequested, HandoffAccepted, HandoffCompleted, HandoffFailed,
	ChannelOpened, ChannelMessage, ChannelClosed,
	ContextAttached, ContextResolved, HistoryCompacted, SnapshotUpdated, StreamRepaired, StateSnapshot, StateDelta,
	FileRead, FileChanged, PatchStarted, PatchApplied, PatchFailed, CommandStarted, CommandOutput,
	CommandExited, TestStarted, TestCompleted,
	RuntimeNotice, RuntimeWarning, RuntimeError, MetricsChanged, UsageReported,
	LeaseRenewed, LeaseReleased, FileStored,
	Invalid,
})

// Types lists every known type.
func Types() []string { return slices.Clone(types) }

// IsControl reports whether the type is a control type. The gateway refuses those from a runtime.
func IsControl(eventType string) bool { return slices.Contains(controlTypes, eventType) }

// IsDelta reports whether the type is one whose events append to a text.
func IsDelta(eventType string) bool {
	return eventType == ModelDelta || eventType == ReasoningDelta || eventType == PlanDelta || eventType == ToolArgs
}

// aliases are other names under which runtimes send known types.
var aliases = map[string]string{
	"message.delta":       ModelDelta,
	"message.delta_batch": ModelDelta,
	"message.batch":       ModelDelta,
	"message":             ModelCompleted,
	"message.completed":   ModelCompleted,
	"item.completed":      ModelCompleted,
	"thinking.delta":      ReasoningDelta,
	"artifact.snapshot":   ArtifactChanged,
	"runtime.status":      RunStatus,
	"turn.cancelled":      TurnCanceled,
	"action.canceled":     ActionCancelled,
	"task.canceled":       TaskCancelled,
	"job.canceled":        JobCancelled,
	"attempt.started":     TaskAttemptStarted,
	"attempt.completed":   TaskAttemptCompleted,
	"attempt.failed":      TaskAttemptFailed,
	"subagent.spawned":    SubagentStarted,
	"subagent.status":     SubagentProgress,
	"subagent.canceled":   SubagentCancelled,
	"subagent.closed":     SubagentCancelled,
	"worker.canceled":     WorkerCancelled,
}
