// The state of a session, as docs/state.md describes it. Times are RFC 3339 text.

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

export type SessionStatus =
  | "idle" | "queued" | "running" | "waiting" | "blocked" | "completed" | "failed" | "canceled" | "stale";
export type HydrationStatus = "idle" | "live" | "repairing" | "stale" | "degraded";
export type Status =
  | SessionStatus | HydrationStatus
  | "cancelled" | "interrupted" | "streaming" | "final" | "available" | "retracted" | "pending" | "resolved" | "expired";

/** Each list is sorted by `order`. A list or a row that did not change is the same object as in the state before. */
export interface State {
  readonly runtime: Runtime;
  readonly messages: readonly Part[];
  readonly timeline: readonly Entry[];
  readonly graph: readonly GraphNode[];
  readonly tools: readonly Tool[];
  readonly actions: readonly Action[];
  readonly artifacts: readonly Artifact[];
  readonly evidence: readonly Artifact[];
  readonly diagnostics: readonly Diagnostic[];
  readonly teamWorkbench: TeamWorkbench;
  readonly readModel: ReadModel;
  readonly hydration: Hydration;
  readonly session: Facts;
}

/** The row type of each list. */
export interface RowTypes {
  messages: Part;
  timeline: Entry;
  graph: GraphNode;
  tools: Tool;
  actions: Action;
  artifacts: Artifact;
  evidence: Artifact;
  diagnostics: Diagnostic;
  laneEvents: LaneEvent;
  threads: Thread;
  tasks: Task;
}
export type ListName = keyof RowTypes;
export type Rows = { [L in ListName]?: readonly RowTypes[L][] };

export interface Runtime {
  status: SessionStatus;
  epoch: number;
  epochLabel?: string | number;
  activeTurnId?: string;
  activeRunId?: string;
  activeTaskId?: string;
  /** The counts cover the whole session, also while older pages are not loaded. */
  pendingActions: number;
  /** How many of the pending actions have an answer already. */
  answeredActions?: number;
  backgroundWork: number;
  latestEventId?: string;
  latestSequence?: number;
  rewind?: Rewind;
}

/** To where the session was last rewound. */
export interface Rewind {
  count: number;
  fromEventId?: string;
  fromMessageId?: string;
  fromTurnId?: string;
  fromOrder: number;
  /** No turn has started since a user rewound the session. */
  pending?: boolean;
}

export interface Hydration {
  status: HydrationStatus;
  eventCount: number;
  duplicates: number;
  fenced: number;
  invalid: number;
  late: number;
}

/** What is not history: `title`, `model`, `cwd`, `usage`, `costUsd`, the shared app `state`, and so on. */
export type Facts = { readonly [name: string]: Json | undefined };

export interface TeamWorkbench {
  hasTeamSurface: boolean;
  rosterNodes: readonly GraphNode[];
  workItems: readonly GraphNode[];
  handoffEvents: readonly LaneEvent[];
  reviewEvents: readonly LaneEvent[];
  laneEvents: readonly LaneEvent[];
}

export interface ReadModel {
  threads: readonly Thread[];
  tasks: readonly Task[];
  pendingActions: readonly Action[];
  sourceCount: number;
}

export interface Usage {
  inputTokens?: number;
  outputTokens?: number;
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
  reasoningTokens?: number;
}

export interface Ref {
  kind?: string;
  id?: string;
  owner?: string;
  uri?: string;
  summary?: string;
}

export interface Row {
  /** Identifies the row in its list, and places it among the rows of all lists. */
  order: number;
  /** The number of the event that last changed the row. */
  rev: number;
  /** Apart from a part, only a row that a rewind withdrew has one: `retracted`. A `State` has no such row. */
  state?: Status;
}

/** What the rows that start and end have in common. */
export interface Work extends Row {
  epoch?: number;
  runtimeId?: string;
  threadId?: string;
  runId?: string;
  turnId?: string;
  taskId?: string;
  subagentId?: string;
  /** Set if the row's end was inferred and not reported. */
  cause?: string;
  was?: Status;
  durable?: boolean;
  detached?: boolean;
  sourceEventId?: string;
  refs: readonly Ref[];
  createdAt?: string;
  completedAt?: string;
}

export interface Part extends Work {
  partId: string;
  type: "text" | "reasoning" | "tool-preview" | "artifact-card" | "evidence-citation" | "diagnostic-ref" | "custom";
  role: string;
  state: Status;
  text: string;
  /** If set, this many UTF-8 bytes of the text's beginning are in older pages. */
  textFrom?: number;
  halfRune?: number;
  messageId?: string;
  attemptId?: string;
  toolCallId?: string;
  artifactId?: string;
  evidenceId?: string;
  diagnosticId?: string;
  attachments?: Attachment[];
  /** A custom part has these. Data of more than 8 KiB has a preview and a ref in its place. */
  name?: string;
  id?: string;
  data?: Json;
  dataPreview?: string;
  dataRef?: string;
  /** Who sent a prompt. */
  by?: string;
}

export interface Entry extends Row {
  entryId: string;
  type: string;
  kind: string;
  status: Status;
  title: string;
  detail?: string;
  /** The task, step, subagent or other node that the event is about. */
  nodeOrder?: number;
  /** Of the model call that the event ends. */
  usage?: Usage;
  costUsd?: number;
  eventCount: number;
  sourceEventId: string;
  sequence?: number;
  epoch?: number;
  turnId?: string;
  subagentId?: string;
  refs: readonly Ref[];
  createdAt?: string;
}

export interface GraphNode extends Work {
  nodeId: string;
  nodeType: "turn" | "run" | "task" | "job" | "attempt" | "step" | "subagent" | "worker" | "tool" | "action";
  status: Status;
  title: string;
  parentId?: string;
  /** The link to the parent: ids may come again. */
  parentOrder?: number;
  team?: boolean;
  background?: boolean;
  toolCallId?: string;
  role?: string;
  promptPreview?: string;
  summary?: string;
  promptId?: string;
  /** When it left the queue, if it had to wait in one. */
  startedAt?: string;
  claimId?: string;
  /** Set from a turn's second attempt on. */
  attempt?: number;
  cancelRequested?: boolean;
  /** An interrupted turn that waits for its next attempt. */
  willRetry?: boolean;
  stopReason?: string;
  usage?: Usage;
  costUsd?: number;
  /** How long the work took, if the runtime reported that. */
  durationMs?: number;
}

/** A large input or output has a preview and a ref in place of the value. */
export interface Tool extends Work {
  toolCallId: string;
  name: string;
  status: Status;
  input?: Json;
  inputPreview?: string;
  inputRef?: string;
  output?: Json;
  outputPreview?: string;
  outputRef?: string;
  attachments?: Attachment[];
  progress?: string;
  messageId?: string;
  attemptId?: string;
  halfRune?: number;
}

export interface Action extends Work {
  actionId: string;
  status: Status;
  actionType?: string;
  title: string;
  toolCallId?: string;
  request?: Json;
  /** The first answer that was accepted. The action stays `pending` until its runtime resolves it. */
  answer?: AcceptedAnswer;
  decision?: string;
}

export interface AcceptedAnswer {
  decision?: string;
  value?: Json;
  text?: string;
  by?: string;
  at?: string;
  eventId: string;
}

export interface Artifact extends Row {
  id: string;
  version: number;
  title?: string;
  status?: string;
  owner?: string;
  path?: string;
  contentRef?: string;
  mimeType?: string;
  preview?: string;
  metadata?: Json;
  sourceEventId: string;
}

export interface Diagnostic extends Row {
  id: string;
  code: string;
  status: Status;
  title: string;
  detail?: string;
  count: number;
  sourceEventId?: string;
  position?: { seq: number; index: number };
  threadId?: string;
  turnId?: string;
  createdAt?: string;
}

export interface LaneEvent extends Row {
  id: string;
  lane: "handoff" | "review";
  type: string;
  status: Status;
  title: string;
  detail?: string;
  handoffId?: string;
  reviewId?: string;
  taskId?: string;
  subagentId?: string;
  from?: string;
  to?: string;
  verdict?: string;
  refs: readonly Ref[];
  createdAt?: string;
}

export interface Thread extends Row {
  schemaVersion: string;
  runtimeId: string;
  sessionId: string;
  threadId: string;
  status: Status;
  activeTurnId?: string;
  pendingActions: readonly Action[];
  toolCalls: readonly Tool[];
  incidents: readonly Diagnostic[];
}

export interface Task extends Row {
  taskId: string;
  objective: string;
  status: Status;
  parentTaskId?: string;
  dependencies?: readonly string[];
  currentRunId?: string;
  attemptIds?: readonly string[];
  artifactRefs?: readonly Ref[];
  evidenceRefs?: readonly Ref[];
}

/** A stored session. If it is not `complete`, `state` has the newest rows and `pages` names the others. */
export interface Snapshot {
  format: number;
  projector: number;
  sessionId: string;
  epoch: number;
  generation: number;
  cursor: string;
  updatedAt?: string;
  complete: boolean;
  deleted?: boolean;
  /** How much of the log it holds: see docs/format.md. */
  log: { seq: number; [member: string]: Json };
  state: State;
  pages?: readonly PageRef[];
}

export interface PageRef {
  id: string;
  pieces?: number;
  level?: number;
  last: number;
  rev?: number;
  bytes: number;
}

/** A page lists older pages or holds rows. */
export interface Page {
  pages?: readonly PageRef[];
  rows?: Patch;
}

export interface Patch extends Rows {
  session?: Facts;
  runtime?: Runtime;
  hydration?: Hydration;
  sourceCount?: number;
}

export type TextDelta = [order: number, text: string, events: number, latestEventId: string, latestSequence: number];

/** A file in a prompt, a reply or a tool's result. It is stored with the session under a `fileId`, or is at a `url`. */
export interface Attachment {
  fileId?: string;
  url?: string;
  mediaType?: string;
  name?: string;
  size?: number;
}
