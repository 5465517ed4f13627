import type { ConnectOptions, Json } from "./index.js";

export { GatewayError } from "./index.js";

/**
 * Runs one replica of a pool: it calls the handler for each turn that it wins. Start any number of replicas. A prompt runs
 * on one of them, and a session's turns run one at a time, in order.
 *
 * It resolves once it has been stopped and has drained. It rejects if the gateway refuses it or has never answered.
 */
export function serve(handler: Handler, options?: ServeOptions): Promise<void>;

/** Returning completes the turn and throwing fails it, unless a person has cancelled it or the handler has suspended it. */
export type Handler = (turn: Turn) => unknown;

export interface ServeOptions {
  /** The default is `AGENTFOLD_GATEWAY_URL`, or else http://127.0.0.1:8080. */
  url?: string | URL;
  /** The default is `AGENTFOLD_TOKEN`. It needs the right `publish`, and `read` for the history. */
  token?: ConnectOptions["token"];
  /** With neither `prefix` nor `sessions`, the pool serves all of the token's sessions. */
  prefix?: string;
  sessions?: readonly string[];
  /** How many turns this replica runs at once. The default is 16. */
  concurrency?: number;
  /** Above 1, a turn runs again if its replica dies or gives it up. Its tools may then run twice. */
  maxAttempts?: number;
  /** How long after its last event a replica is declared lost. The default is 15,000. */
  leaseMs?: number;
  /** Stops taking work. Without it, SIGTERM and SIGINT do. */
  signal?: AbortSignal;
  /** How long running turns then get to finish before they are interrupted. The default is 25,000. */
  drainMs?: number;
  /** Starts the id of each turn's runtime. */
  name?: string;
  /** Is told of a handler's error, of fencing, of lost events and of a long outage. The default prints it. */
  onError?: (error: unknown, sessionId?: string) => void;
  fetch?: typeof fetch;
}

/**
 * A turn's main agent, or a subagent. A call queues its event at once and resolves when the buffer has room. It throws if
 * the agent has ended or was fenced; `text` and `reason` also throw once the turn is cancelled.
 */
export interface Agent {
  /** Aborted when a person cancels the turn, the runtime is fenced or gives up, or the agent has ended. */
  readonly signal: AbortSignal;
  /** Appends to the agent's message. The text may end in the middle of a character. */
  text(text: string): Promise<void>;
  reason(text: string): Promise<void>;
  /** Makes the message final. So do starting a tool or a subagent, asking, and changing between text and reasoning. */
  endMessage(): Promise<void>;
  /** Puts a part of the app's own among the messages. The same name and id again within the turn replace its data. */
  show(name: string, data: unknown, options?: { id?: string }): Promise<void>;
  /** Adds files to the reply, as a message of their own. One with a `data:` URL is stored with the session. */
  attach(...attachments: Attachment[]): Promise<void>;
  /** Returns the content of an attachment that has a `fileId`. */
  file(fileId: string): Promise<Uint8Array>;
  /** Reports a call. Give it the model's `id` for the call, if it has one. */
  startTool(name: string, input?: unknown, options?: { id?: string }): Promise<Tool>;
  /** Puts a question to a person, and waits for the answer. */
  ask(question: string, choices?: readonly string[]): Promise<Answer>;
  /** Publishes an action with any payload, and waits for the answer. Aborting `signal` withdraws it. */
  request(payload: object, options?: { toolCallId?: string; signal?: AbortSignal }): Promise<Answer>;
  /** Runs `work` as a subagent, which ends as that does. A text that it returns is its summary. */
  subagent<T>(options: SubagentOptions, work: (agent: Agent) => T | Promise<T>): Promise<T>;
  /** Publishes any other event. `fields` are further members of it, such as `artifactId`. */
  emit(type: string, payload?: unknown, fields?: object): Promise<void>;
  /** Waits until everything published so far is stored. It rejects if the gateway has refused an event. */
  flush(): Promise<void>;
}

export interface Turn extends Agent {
  readonly id: string;
  readonly sessionId: string;
  readonly threadId: string | undefined;
  readonly prompt: string;
  /** The prompt's whole payload: `text`, `by`, `attachments`, `metadata` and whatever else its sender gave. */
  readonly payload: { readonly [name: string]: Json };
  readonly attachments: readonly Attachment[];
  /** 1 unless the turn is being tried again. */
  readonly attempt: number;
  /** Set in place of the prompt if the turn was suspended, and goes on with this answer. */
  readonly resumed: Resumed | undefined;
  /** Reported when the turn completes. */
  stopReason: string | undefined;
  /** Returns the conversation. Unless the turn resumes, that ends with its prompt. */
  history(): Promise<Message[]>;
  /** Reports one model call's usage, and ends its message. */
  addUsage(usage: Usage, costUsd?: number): Promise<void>;
  /**
   * Ends this run of the handler with a durable request, which holds no replica while it waits. The answer calls the handler
   * again, on any replica, with `resumed`.
   */
  suspend(payload: object): Promise<void>;
  suspendForApproval(tool: Tool, prompt?: string): Promise<void>;
  /**
   * Publishes the result of the AI SDK's `streamText`: text, reasoning, tools and usage. A function gets the history and the
   * turn's signal, and is called again after each round of tool approvals.
   */
  pipe(
    source: StreamTextResult | ((call: { messages: ModelMessage[]; abortSignal: AbortSignal }) => StreamTextResult | Promise<StreamTextResult>),
    options?: PipeOptions,
  ): Promise<void>;
}

export interface Tool {
  readonly id: string;
  readonly name: string;
  readonly input: unknown;
  progress(message: string): Promise<void>;
  /** Ends the call. The output is any value that encodes as JSON, of up to 64 MiB. */
  result(output: unknown, attachments?: readonly Attachment[]): Promise<void>;
  fail(error: unknown): Promise<void>;
  /** Asks a person to allow or deny the call, and waits. The call is left for the handler to end. */
  approve(prompt?: string, options?: { signal?: AbortSignal }): Promise<Answer>;
}

export interface SubagentOptions {
  description?: string;
  role?: string;
  prompt?: string;
  /** The call that started it. */
  toolCallId?: string;
  /** Lets it go on after its turn. It need not be awaited, and the session's next prompt waits for it. */
  background?: boolean;
}

/** A file that is stored with the session, or one at a URL. */
export interface Attachment {
  readonly fileId?: string;
  readonly url?: string;
  readonly mediaType?: string;
  readonly name?: string;
  readonly size?: number;
}

export interface Answer {
  readonly allowed: boolean;
  readonly decision: string;
  readonly value: Json | undefined;
  /** A reason or a remark. */
  readonly text: string;
  readonly by: string;
}

export interface Resumed extends Answer {
  /** The payload of the request. */
  readonly request: { readonly [name: string]: Json };
  /** The call that an approval was about, which the handler now ends. */
  readonly tool: Tool | undefined;
}

/** `inputTokens` excludes the two cache counts. */
export interface Usage {
  inputTokens?: number;
  outputTokens?: number;
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
  reasoningTokens?: number;
}

export interface Message {
  readonly role: string;
  readonly id?: string;
  readonly turnId?: string;
  readonly text?: string;
  readonly attachments?: readonly Attachment[];
  /** An assistant's. A message with the role `tool` follows for each that has ended. */
  readonly toolCalls?: readonly { readonly id: string; readonly name: string; readonly input?: Json }[];
  readonly toolCallId?: string;
  readonly name?: string;
  readonly output?: Json;
  readonly isError?: boolean;
}

/** Returns a turn's history, with its files, as the AI SDK's messages. */
export function modelMessages(turn: Turn): Promise<ModelMessage[]>;

/** The AI SDK's `ModelMessage`. This package does not depend on the SDK, and so cannot name that type. */
export type ModelMessage = any;

/** What `pipe` reads of a result of the AI SDK's `streamText`. */
export interface StreamTextResult {
  readonly stream: ReadableStream<{ readonly type: string }>;
  readonly responseMessages: PromiseLike<readonly ModelMessage[]>;
}

export interface PipeOptions {
  /** Returns the price in US dollars of one model call, which the AI SDK does not know. */
  cost?: (usage: Required<Usage>) => number;
}
