package projection

import "github.com/agentfold/agentfold/envelope"

// A handler changes the views for the current event, p.cur. Its timeline entry and the session's status are taken care
// of. It adds a row with p.newRow and p.rows.Put, changes one with p.edit, and starts or ends work with p.setStatus.
type handler = func(*Projector)

// handlers has every known type. To add one:
//  1. Name it in envelope/types.go.
//  2. Give it a handler here: nil if a timeline entry is all that it needs, or keepAs to show its payload in the state's
//     session.
//  3. List it in docs/events.md, and add a scenario to testdata/, in the syntax that scenario_test.go explains. Tests fail if
//     this table or that list lacks a type.
//  4. Raise Version, since logs that already hold such events now fold to another state. Give the new number in
//     CHANGELOG.md and docs/format.md.
var handlers map[string]handler

func init() { // not an initializer, because handlers reach apply, which reads the table
	handlers = map[string]handler{
		envelope.SessionCreated:      (*Projector).updateSession,
		envelope.SessionUpdated:      (*Projector).updateSession,
		envelope.StateSnapshot:       (*Projector).replaceAppState,
		envelope.StateDelta:          (*Projector).patchAppState,
		envelope.MetricsChanged:      keepAs("metrics"),
		envelope.UsageReported:       (*Projector).countApart,
		envelope.ToolCatalogResolved: keepAs("toolCatalog"),
		envelope.SnapshotUpdated:     (*Projector).repaired,
		envelope.StreamRepaired:      (*Projector).repaired,

		envelope.TurnSubmitted: (*Projector).submitTurn,
		envelope.TurnClaimed:   (*Projector).claimTurn,
		envelope.TurnSuspended: (*Projector).suspendTurn,
		envelope.TurnStarted:   (*Projector).startTurn,
		envelope.TurnCompleted: endTurn(Completed),
		envelope.TurnFailed:    endTurn(Failed),
		envelope.TurnCanceled:  endTurn(Canceled),

		envelope.ModelDelta:         (*Projector).textDelta,
		envelope.ReasoningDelta:     (*Projector).textDelta,
		envelope.PlanDelta:          (*Projector).textDelta,
		envelope.ModelCompleted:     (*Projector).completeMessage,
		envelope.ModelFailed:        (*Projector).failMessage,
		envelope.ReasoningCompleted: (*Projector).completeReasoning,
		envelope.ReasoningSummary:   (*Projector).completeReasoning,
		envelope.PlanFinal:          (*Projector).completePlan,
		envelope.MessageRetracted:   (*Projector).retract,
		envelope.CustomUpdated:      (*Projector).updateCustom,
		envelope.HistoryRewound:     (*Projector).reportRewind,
		envelope.MessagesSnapshot:   (*Projector).addHistory,

		envelope.ToolStarted:   (*Projector).startTool,
		envelope.ToolArgs:      (*Projector).toolArguments,
		envelope.ToolProgress:  (*Projector).toolProgress,
		envelope.ToolResult:    endTool(Completed),
		envelope.ToolFailed:    endTool(Failed),
		envelope.OutputSpilled: (*Projector).addToolRefs,

		envelope.ActionRequired:  (*Projector).requireAction,
		envelope.ActionResolved:  endAction(Resolved),
		envelope.ActionCancelled: endAction(Cancelled),
		envelope.ActionExpired:   endAction(Expired),
		envelope.ActionAnswered:  (*Projector).answer,
		envelope.CancelRequested: (*Projector).cancel,
		envelope.RewindRequested: (*Projector).requestRewind,
		envelope.PromptSent:      (*Projector).prompt,
		envelope.RetryRequested:  (*Projector).retry,

		envelope.RunStarted:     runEvent(start),
		envelope.RunStatus:      runEvent(progress),
		envelope.RunCompleted:   runEvent(complete),
		envelope.RunFailed:      runEvent(fail),
		envelope.StepStarted:    stepEvent(start),
		envelope.StepCompleted:  stepEvent(complete),
		envelope.StepFailed:     stepEvent(fail),
		envelope.PatchStarted:   operationEvent("patchId", start),
		envelope.PatchApplied:   operationEvent("patchId", complete),
		envelope.PatchFailed:    operationEvent("patchId", fail),
		envelope.CommandStarted: operationEvent("commandId", start),
		envelope.CommandOutput:  operationEvent("commandId", progress),
		envelope.CommandExited:  operationEvent("commandId", byResult),
		envelope.TestStarted:    operationEvent("testRunId", start),
		envelope.TestCompleted:  operationEvent("testRunId", byResult),

		envelope.TaskCreated:          taskEvent(enqueue),
		envelope.TaskQueued:           taskEvent(enqueue),
		envelope.TaskStarted:          taskEvent(start),
		envelope.TaskProgress:         taskEvent(progress),
		envelope.TaskUpdated:          taskEvent(progress),
		envelope.TaskBlocked:          taskEvent(block),
		envelope.TaskRetrying:         taskEvent(retry),
		envelope.TaskCompleted:        taskEvent(complete),
		envelope.TaskFailed:           taskEvent(fail),
		envelope.TaskCancelled:        taskEvent(cancel),
		envelope.TasksSnapshot:        (*Projector).listTasks,
		envelope.TaskAttemptStarted:   attemptEvent(start),
		envelope.TaskAttemptCompleted: attemptEvent(complete),
		envelope.TaskAttemptFailed:    attemptEvent(fail),
		envelope.JobCreated:           jobEvent(enqueue),
		envelope.JobStarted:           jobEvent(start),
		envelope.JobProgress:          jobEvent(progress),
		envelope.JobCompleted:         jobEvent(complete),
		envelope.JobFailed:            jobEvent(fail),
		envelope.JobCancelled:         jobEvent(cancel),

		envelope.SubagentStarted:   subagentEvent(start),
		envelope.SubagentProgress:  subagentEvent(progress),
		envelope.SubagentCompleted: subagentEvent(complete),
		envelope.SubagentFailed:    subagentEvent(fail),
		envelope.SubagentCancelled: subagentEvent(cancel),
		envelope.WorkerStarted:     workerEvent(start),
		envelope.WorkerProgress:    workerEvent(progress),
		envelope.WorkerCompleted:   workerEvent(complete),
		envelope.WorkerFailed:      workerEvent(fail),
		envelope.WorkerCancelled:   workerEvent(cancel),
		envelope.HandoffRequested:  (*Projector).handoff,
		envelope.HandoffAccepted:   (*Projector).handoff,
		envelope.HandoffCompleted:  (*Projector).handoff,
		envelope.HandoffFailed:     (*Projector).handoff,
		envelope.ReviewRequested:   (*Projector).review,
		envelope.ReviewVerdict:     (*Projector).review,

		envelope.ArtifactChanged:   (*Projector).changeArtifacts,
		envelope.ArtifactVersioned: (*Projector).changeArtifacts,
		envelope.ArtifactExported:  (*Projector).changeArtifacts,
		envelope.EvidenceChanged:   (*Projector).changeEvidence,
		envelope.EvidenceExported:  (*Projector).changeEvidence,
		envelope.FileRead:          (*Projector).fileEvent,
		envelope.FileChanged:       (*Projector).fileEvent,

		envelope.PermissionDenied: blockedBy(codePermissionDenied, "Permission denied"),
		envelope.SandboxBlocked:   blockedBy(codeSandboxBlocked, "Blocked by the sandbox"),
		envelope.SandboxViolation: blockedBy(codeSandboxBlocked, "Blocked by the sandbox"),
		envelope.RuntimeWarning:   (*Projector).runtimeWarning,
		envelope.RuntimeError:     (*Projector).runtimeError,

		// These get their timeline entry, and may change the status by their own status field.
		envelope.ModelRequested:      nil,
		envelope.PermissionRequested: nil,
		envelope.PermissionEvaluated: nil,
		envelope.PermissionResolved:  nil,
		envelope.SandboxApplied:      nil,
		envelope.ChannelOpened:       nil,
		envelope.ChannelMessage:      nil,
		envelope.ChannelClosed:       nil,
		envelope.ContextAttached:     nil,
		envelope.ContextResolved:     nil,
		envelope.HistoryCompacted:    nil,
		envelope.RuntimeNotice:       nil,

		// The sequencer handles these, and they never reach the views.
		envelope.SessionClaimed: nil,
		envelope.LeaseRenewed:   nil,
		envelope.LeaseReleased:  nil,
		envelope.ClockTick:      nil,
		envelope.FileStored:     nil,
		envelope.SessionEdited:  (*Projector).editSession,
		envelope.SessionForked:  (*Projector).fork,
		envelope.SessionDeleted: nil,
		envelope.Invalid:        nil,
	}
}
