import type {
  AcceptedAnswer, Action, Attachment, Facts, Hydration, HydrationStatus, Json, ListName, Part, Rows, RowTypes, Runtime,
  SessionStatus, Snapshot, State, Usage,
} from "./state.js";

export type * from "./state.js";

/** Returns a client of one gateway. It makes no request until it is used. */
export function connect(options?: ConnectOptions): Client;

export interface ConnectOptions {
  /** The gateway, with any path that a proxy adds. The default is the page's origin. */
  url?: string | URL;
  /**
   * A token, or a function that is asked before each request. If the gateway refuses the token, the function is asked
   * once more, with `refresh` set.
   */
  token?: string | ((reason: { refresh: boolean }) => string | undefined | Promise<string | undefined>);
  /** A stream that is silent for this long is replaced. The default, 45,000, allows for three keep-alives. */
  silenceMs?: number;
  /** A request that gets no response for this long rejects with a `TimeoutError`. By default there is no limit. */
  timeoutMs?: number;
  fetch?: typeof fetch;
}

export interface Client {
  /** Follows a session until it is closed. A session with no events yet is empty. */
  session(id: string, options?: { background?: boolean }): Session;
  /** Returns one page of the session list, the most recent activity first. */
  sessions(query?: SessionQuery): Promise<SessionPage>;
  /** Follows one page of the session list until it is closed. */
  watchSessions(query?: SessionQuery): SessionList;
  /** Starts the session `target` with a copy of a history: all of it, or up to a cursor or a message. */
  fork(source: string, target: string, options?: { at?: string }): Promise<void>;
  /** Deletes a session and its files. It needs the right `delete`. */
  deleteSession(id: string): Promise<void>;
  /** Renames, pins, archives or labels a session. That is not activity. */
  editSession(id: string, edit: SessionEdit): Promise<void>;
  /**
   * Marks a session as read on all of the user's devices. With `seenAt`, its `lastActivity` as it was shown, it leaves
   * the mark of `markUnread` standing. Without, it means now and clears that mark.
   */
  markRead(id: string, seenAt?: string | Date): Promise<void>;
  markUnread(id: string): Promise<void>;
  /** Returns what the token may do. */
  me(): Promise<Identity>;
  /** Returns the workers and their lag, as `agentfold status --json` prints them. */
  status(): Promise<DeploymentStatus>;
}

export interface Identity {
  subject: string;
  rights: readonly string[];
  all?: boolean;
  prefix?: string;
  sessions?: readonly string[];
  expiresAt?: string;
}

/**
 * A stream reconnects until it is closed or the gateway refuses it, which is `failed`. It is also `reconnecting` while the
 * gateway cannot reach NATS; its error is then a GatewayError with the code `nats_unavailable`.
 */
export interface Connection {
  readonly status: "connecting" | "live" | "reconnecting" | "paused" | "failed" | "closed";
  readonly error?: Error;
}

export interface Live<T> {
  readonly connection: Connection;
  /** Calls the listener after each change, the connection's too. Returns what ends that. It needs no `this`. */
  readonly subscribe: (listener: (change: T) => void) => () => void;
  /** Gives up the connection and keeps what is held. */
  pause(): void;
  /** Goes on after `pause` or a failure, and cuts short the wait before a reconnection. */
  resume(): void;
  close(): void;
}

export interface Change {
  /** Everything held before is void, and `rows` has all that is held now. A snapshot or a rewind is the reason. */
  readonly reset: boolean;
  /** The rows that are new or changed, in no particular order. A withdrawn part has the state `retracted`. */
  readonly rows: Rows;
}

export interface Session extends Live<Change> {
  readonly id: string;
  /** Never modified: a change makes a new object. Reading it copies the lists that changed since the last read. */
  readonly state: State;
  /** These three and `row` read the same data as `state`, and copy nothing. */
  readonly runtime: Runtime;
  readonly hydration: Hydration;
  readonly facts: Facts;
  row<L extends ListName>(list: L, order: number): RowTypes[L] | undefined;
  /** Whether the first snapshot has arrived. */
  readonly loaded: boolean;
  readonly deleted: boolean;
  /** Whether older rows are still to be loaded. */
  readonly hasOlder: boolean;
  /** Resolves once a snapshot is held. Rejects if the stream fails or is closed first. */
  ready(): Promise<void>;
  /** Loads one more page of older rows, if there is one. */
  loadOlder(): Promise<void>;
  loadAll(): Promise<void>;
  /** In the background only the status and the actions stay current. The rest catches up on return. */
  setBackground(background: boolean): void;
  /**
   * Answers an action. Pass its row, so that the answer cannot reach a later request with the same id.
   * If another answer came first, it rejects with a GatewayError that has the status 409 and the `winner`.
   */
  answer(action: Action | string, answer: Answer): Promise<void>;
  /**
   * A prompt is applied once for each `messageId`. Without one it gets a new id, unless a call with the same text has
   * failed in a way that may have stored it. `ifBusy` says what to do if a turn is open or queued.
   */
  prompt(text: string, options?: PromptOptions & { ifBusy?: "queue" | "interrupt" | "reject" }): Promise<void>;
  /**
   * Withdraws a prompt and all that follows it, and sends another in its place. `from` is the prompt's part, or its
   * `sourceEventId` or `messageId`. If it has been withdrawn meanwhile, this rejects with the status 409.
   */
  edit(from: Part | string, text: string, options?: PromptOptions): Promise<void>;
  /** Like `edit`, with the same prompt: its text, attachments and metadata. */
  regenerate(from: Part | string): Promise<void>;
  /** Like `edit`, with no new prompt. */
  rewind(from: Part | string): Promise<void>;
  /** Runs the last turn again, if it failed, was cancelled or was interrupted. */
  retry(turnId?: string): Promise<void>;
  cancel(reason?: string): Promise<void>;
  /** Fetches the content of an attachment that has a `fileId`. */
  file(fileId: string): Promise<Blob>;
  /** Fetches the whole value behind a tool's `inputRef` or `outputRef`. */
  ref(ref: string): Promise<Json>;
  /** Fetches an event by its number, which is the `rev` of the rows that it changed. */
  event(number: number): Promise<Json>;
  /** Finds the rows that contain a text, in any case, in the whole session. The newest come first. */
  search(text: string, options?: { limit?: number; signal?: AbortSignal }): Promise<SearchResult>;
}

export interface PromptOptions {
  /** A `File` or a `Blob` is uploaded first. Each has at most 64 MiB. */
  attachments?: readonly (Blob | Attachment)[];
  messageId?: string;
  /** For the runtime. The session's state does not show it. */
  metadata?: Record<string, Json>;
}

export interface SearchResult {
  readonly matches: readonly Match[];
  /** Whether the limit ended the search. */
  readonly more: boolean;
}

export interface Match {
  list: ListName;
  order: number;
  /** Says what the row is: a part's role, a tool's name, an entry's type, and so on. */
  label: string;
  /** The text that matched, with a little of what comes before and after it. */
  before: string;
  text: string;
  after: string;
  createdAt?: string;
}

export interface Answer {
  /** `allow` or `deny` for an approval; `answer`, with a `value`, for a question. */
  decision: string;
  value?: Json;
  text?: string;
}

/** A member that is left out stays as it is. */
export interface SessionEdit {
  /** An empty one brings the runtime's title back. */
  title?: string;
  pinned?: boolean;
  archived?: boolean;
  /** All of the session's labels. */
  labels?: readonly string[];
}

export interface SessionQuery {
  /** Archived sessions are left out of the plain list and of `unread`. */
  filter?: "needs-me" | "unread" | "active" | "archived";
  /** Words that must all be in the id or the title, in any case. */
  search?: string;
  label?: string;
  prefix?: string;
  limit?: number;
  /** The `next` of the page before. */
  after?: string;
}

export interface SessionPage {
  readonly sessions: readonly Summary[];
  readonly next?: string;
  readonly total: number;
}

export interface Summary {
  sessionId: string;
  title?: string;
  pinned?: boolean;
  archived?: boolean;
  labels?: readonly string[];
  usage?: Usage;
  costUsd?: number;
  /** The start of its first prompt. */
  preview?: string;
  status: SessionStatus;
  hydration: HydrationStatus;
  epoch: number;
  generation: number;
  eventCount: number;
  pendingActions: number;
  /** How many of the pending actions have an answer already. */
  answeredActions?: number;
  backgroundWork: number;
  lastActivity: string;
  unread: boolean;
}

export interface SessionList extends Live<void> {
  /** Undefined until the first page arrives. */
  readonly page: SessionPage | undefined;
}

/** A request that the gateway refused. */
export class GatewayError extends Error {
  constructor(status: number, code: string, message: string, winner?: AcceptedAnswer);
  readonly status: number;
  readonly code: string;
  readonly winner: AcceptedAnswer | undefined;
}

/** What is needed of a `KV` from `@nats-io/kv`, opened on the snapshots bucket. */
export interface Bucket {
  get(key: string): Promise<BucketEntry | null>;
  watch(options: { key: string }): Promise<AsyncIterable<BucketEntry> & { stop(): void }>;
}

export interface BucketEntry {
  operation: string;
  value: Uint8Array;
}

export interface SnapshotOptions {
  /** Return the head as it is stored, without joining its pages. */
  headOnly?: boolean;
}

/** Reads a session straight from NATS. It is undefined if nothing is stored for it. */
export function readSnapshot(kv: Bucket, id: string, options?: SnapshotOptions): Promise<Snapshot | undefined>;

/** Yields the stored snapshot, then each later one, until the loop is left or the signal aborts. */
export function watchSnapshot(
  kv: Bucket, id: string, options?: SnapshotOptions & { signal?: AbortSignal },
): AsyncGenerator<Snapshot, void>;

/** Returns the key of a session's head. */
export function sessionKey(id: string): string;

export interface DeploymentStatus {
  namespace: string;
  partitions: number;
  workers: readonly WorkerStatus[];
  /** The partitions that no worker has. */
  unowned: readonly number[];
  /** The sessions that their partitions have gone on without. */
  setAside: readonly string[];
  /** What is in the log and in no snapshot yet. `seconds` is the age of the oldest of it. */
  lag: { messages: number; events: number; seconds: number; estimated?: boolean };
  /** The prompts and durable answers that wait for a runtime, how many can be claimed now, and the oldest one's wait. */
  waiting: { prompts: number; ready: number; seconds: number };
  projections: readonly ProjectionStatus[];
  streams: readonly StreamStatus[];
  sessions: number;
  events: number;
  invalid: number;
  fenced: number;
  duplicates: number;
}

/** One version of a projection or handler of your own. */
export interface ProjectionStatus extends Pick<DeploymentStatus, "workers" | "unowned" | "setAside" | "lag"> {
  name: string;
  version: number;
  bucket: string;
  bytes: number;
  /** It holds all but the last few seconds of the log, in every session. */
  caughtUp: boolean;
  /** Why sessions have stopped, by their ids. It has at most 20. */
  errors: Readonly<Record<string, string>>;
}

export interface WorkerStatus {
  id: string;
  host?: string;
  started: string;
  partitions: readonly number[] | null;
  sessions: number;
  lag: number;
  lagSeconds: number;
  problem?: string;
  leaving?: boolean;
}

export interface StreamStatus {
  name: string;
  missing?: boolean;
  messages: number;
  bytes: number;
  maxBytes?: number;
  replicas: number;
  current: number;
  leader?: string;
}
