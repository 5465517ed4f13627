/** @import * as api from "../../types/runtime.js" */
/** @import { Claim, Item } from "./claim.js" */
import { pipe } from "./aisdk.js";
import { unlessAborted } from "./requests.js";

/** @typedef {{threadId?: string, turnId: string, subagentId?: string, attemptId?: string}} Scope */

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : typeof error === "string" ? error : JSON.stringify(error));

/**
 * @param {Item} item
 * @returns {api.Answer}
 */
const answerOf = ({ decision = "", value, text = "", by = "" }) => ({ allowed: decision === "allow", decision, value, text, by });

/**
 * Agent writes, reasons, calls tools and asks. Each call queues its events at once, so their order is that of the calls.
 * @implements {api.Agent}
 */
export class Agent {
  /** @type {Scope & {type: string} | undefined} What the deltas of the open message have in common. */
  #message;
  /** The first half of a character whose second is still to come. */
  #tail = "";
  /** @type {Set<string>} The names and ids of its custom parts. */
  #shown = new Set();
  #ended = new AbortController();

  /**
   * @param {Claim} claim
   * @param {Scope} scope
   * @param {AbortSignal} signal
   */
  constructor(claim, scope, signal) {
    this.claim = claim;
    this.scope = scope;
    this.signal = AbortSignal.any([signal, this.#ended.signal]);
  }

  /** @param {string} text */
  text(text) {
    return this.#stream("model.delta", text);
  }

  /** @param {string} text */
  reason(text) {
    return this.#stream("reasoning.delta", text);
  }

  endMessage() {
    return this.queue(() => this.closeMessage());
  }

  /** @type {api.Agent["emit"]} */
  emit(type, payload, fields) {
    return this.queue(() => this.add({ ...fields, type, payload }));
  }

  /** @type {api.Agent["show"]} */
  show(name, data, { id } = {}) {
    return this.queue(() => {
      const key = JSON.stringify([name, id]);
      if (!id || !this.#shown.has(key)) this.closeMessage();
      this.#shown.add(key);
      this.add({ type: "custom.updated", payload: { name, id, data } });
    });
  }

  /** @type {api.Agent["attach"]} */
  attach(...attachments) {
    return this.queue(() => {
      this.closeMessage();
      this.add({ type: "model.completed", payload: { messageId: this.claim.name(), continues: true, attachments } });
    });
  }

  /** @param {string} fileId */
  file(fileId) {
    return this.claim.file(fileId);
  }

  /** @type {api.Agent["startTool"]} */
  async startTool(name, input, { id = this.claim.name() } = {}) {
    await this.queue(() => {
      this.closeMessage();
      this.add({ type: "tool.started", toolCallId: id, payload: { name, input } });
    });
    return new Tool(this, id, name, input);
  }

  /** @type {api.Agent["ask"]} */
  ask(question, choices) {
    return this.request({ actionType: "ask_user", prompt: question, options: choices });
  }

  /** @type {api.Agent["request"]} */
  async request(payload, { toolCallId, signal } = {}) {
    const actionId = this.claim.name();
    try {
      /** @type {Promise<Item>} */
      const answered = new Promise((resolve) => this.claim.asks.set(actionId, resolve));
      this.#ended.signal.throwIfAborted();
      this.closeMessage();
      this.add({ type: "action.required", actionId, toolCallId, payload });
      const item = await unlessAborted(answered, signal ? AbortSignal.any([signal, this.signal]) : this.signal).catch((error) => {
        if (!this.signal.aborted) this.add({ type: "action.cancelled", actionId, toolCallId }); // else the agent's end settles it
        throw error;
      });
      this.add({ type: "action.resolved", actionId, toolCallId, payload: { decision: item.decision } });
      return answerOf(item);
    } finally {
      this.claim.asks.delete(actionId);
    }
  }

  /** @type {api.Agent["subagent"]} */
  subagent({ toolCallId, ...options }, work) {
    const { claim } = this;
    const signal = options.background ? AbortSignal.any([claim.life.signal, claim.canceled.signal]) : this.signal;
    const agent = new Agent(claim, { ...this.scope, attemptId: undefined, subagentId: claim.name() }, signal);
    const done = (async () => {
      await this.queue(() => {
        this.closeMessage();
        agent.add({ type: "subagent.started", toolCallId, payload: { ...options, parentSubagentId: this.scope.subagentId } });
      });
      try {
        const result = await work(agent);
        agent.closeMessage();
        agent.end("subagent.completed", { summary: typeof result === "string" ? result : undefined });
        return result;
      } catch (error) {
        const message = messageOf(error);
        if (signal.aborted) agent.end("subagent.cancelled");
        else agent.end("subagent.failed", { message, summary: message });
        throw error;
      }
    })();
    if (options.background) {
      const settled = done.catch(() => {}).finally(() => claim.background.delete(settled));
      claim.background.add(settled);
    }
    return done;
  }

  flush() {
    return this.claim.outbox.flush();
  }

  /**
   * Queues events now, and resolves when the buffer has room. It throws at once if it cannot queue them, so that a caller
   * who does not await it fails one turn, and does not end the process with an unhandled rejection.
   * @param {() => void} add
   */
  queue(add) {
    this.#ended.signal.throwIfAborted();
    add();
    const room = this.claim.outbox.room();
    room.catch(() => {});
    return room;
  }

  /** @param {object} event */
  add(event) {
    this.claim.outbox.add({ ...this.scope, ...event });
  }

  closeMessage() {
    const type = this.#message?.type;
    this.#flushTail();
    this.#message = undefined;
    if (type === "model.delta") this.add({ type: "model.completed", payload: { continues: true } });
    else if (type) this.add({ type: "reasoning.completed" });
  }

  /**
   * Publishes the agent's end, unless it has had one.
   * @param {string} type
   * @param {object} [payload]
   */
  end(type, payload) {
    if (this.#ended.signal.aborted) return;
    this.#flushTail();
    this.add({ type, payload });
    this.#ended.abort(new Error("the turn or subagent has ended"));
  }

  /**
   * @param {string} type
   * @param {string} text
   */
  #stream(type, text) {
    return this.queue(() => {
      this.signal.throwIfAborted(); // stops a loop that does not watch the signal
      if (typeof text !== "string") throw new TypeError(`the text must be a string, not ${typeof text}`);
      if (text === "") return;
      if (this.#message?.type !== type) {
        this.closeMessage();
        this.#message = { ...this.scope, type };
      }
      text = this.#tail + text;
      this.#tail = /[\ud800-\udbff]$/.test(text.slice(-1)) ? text.slice(-1) : "";
      if (text !== this.#tail) this.claim.outbox.addDelta(this.#message, this.#tail ? text.slice(0, -1) : text);
    });
  }

  #flushTail() {
    if (this.#message && this.#tail) this.claim.outbox.addDelta(this.#message, "\ufffd");
    this.#tail = "";
  }
}

/** @implements {api.Tool} */
class Tool {
  #agent;

  /**
   * @param {Agent} agent
   * @param {string} id
   * @param {string} name
   * @param {unknown} input
   */
  constructor(agent, id, name, input) {
    this.#agent = agent;
    this.id = id;
    this.name = name;
    this.input = input;
  }

  /** @param {string} message */
  progress(message) {
    return this.#agent.emit("tool.progress", { message }, { toolCallId: this.id });
  }

  /** @type {api.Tool["result"]} */
  result(output, attachments) {
    return this.#agent.emit("tool.result", { output: output ?? null, attachments }, { toolCallId: this.id });
  }

  /** @param {unknown} error */
  fail(error) {
    return this.#agent.emit("tool.failed", { error: messageOf(error) }, { toolCallId: this.id });
  }

  /** @type {api.Tool["approve"]} */
  approve(prompt, { signal } = {}) {
    return this.#agent.request(approval(this, prompt), { toolCallId: this.id, signal });
  }
}

/**
 * @param {api.Tool} tool
 * @param {string} [prompt]
 */
const approval = ({ name, input }, prompt) => ({ actionType: "tool_confirmation", name, input, prompt });

/** @implements {api.Turn} */
export class Turn extends Agent {
  /** @type {string | undefined} */
  stopReason;
  /** @type {api.Resumed | undefined} */
  resumed;

  /** @param {Claim} claim */
  constructor(claim) {
    const { item } = claim;
    super(claim, { threadId: item.threadId, turnId: item.turnId }, AbortSignal.any([claim.life.signal, claim.canceled.signal]));
    this.id = item.turnId;
    this.sessionId = item.sessionId;
    this.threadId = item.threadId;
    this.prompt = item.kind === "prompt" ? (item.text ?? "") : "";
    this.payload = item.payload ?? {};
    this.attachments = /** @type {api.Attachment[]} */ (this.payload.attachments ?? []);
    this.attempt = item.attempt ?? 1;
    if (item.kind === "answer") {
      const { request = {}, toolCallId } = item;
      this.resumed = { ...answerOf(item), request, tool: toolCallId ? this.tool(toolCallId, String(request.name ?? ""), request.input) : undefined };
    }
  }

  /**
   * Returns a call that has been started.
   * @param {string} id
   * @param {string} name
   * @param {unknown} [input]
   */
  tool(id, name, input) {
    return new Tool(this, id, name, input);
  }

  history() {
    return this.claim.history();
  }

  /** @type {api.Turn["addUsage"]} */
  addUsage(usage, costUsd) {
    return this.queue(() => {
      this.closeMessage();
      this.add({ type: "model.completed", payload: { continues: true, usage, costUsd } });
    });
  }

  /** @type {api.Turn["pipe"]} */
  pipe(source, options = {}) {
    return pipe(this, source, options);
  }

  /**
   * @param {object} payload
   * @param {string} [toolCallId]
   */
  suspend(payload, toolCallId) {
    return this.queue(() => {
      this.closeMessage();
      this.add({ type: "action.required", actionId: this.claim.name(), toolCallId, payload: { ...payload, durable: true } });
      this.end("turn.suspended");
    });
  }

  /** @type {api.Turn["suspendForApproval"]} */
  suspendForApproval(tool, prompt) {
    return this.suspend(approval(tool, prompt), tool.id);
  }

  /**
   * Calls the handler and ends the turn. It throws the handler's error, unless a person had cancelled the turn.
   * @param {api.Handler} handler
   */
  async run(handler) {
    this.add({ type: "turn.started" });
    const { canceled } = this.claim;
    try {
      await handler(this);
    } catch (error) {
      if (!canceled.signal.aborted) {
        this.end("turn.failed", { message: messageOf(error) });
        throw error;
      }
    }
    if (canceled.signal.aborted) this.end("turn.canceled");
    else this.end("turn.completed", { stopReason: this.stopReason });
  }
}
