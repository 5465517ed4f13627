// A user of each stock client, behind one interface. The AI SDK's is the real useChat hook in a React tree.
import { HttpAgent } from "@ag-ui/client";
import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses, lastAssistantMessageIsCompleteWithToolCalls } from "ai";
import { createElement, useState } from "react";
import { create } from "react-test-renderer";

export const gateway = process.env.GATEWAY ?? "";
export const patience = Number(process.env.TEST_PATIENCE_MS ?? 60_000);

/**
 * @typedef {{text: string, file?: string, invalid?: boolean, context?: Record<string, string>}} Draft
 * @typedef {{id: string, role: string, content: unknown[]}} Shown A message, without what may differ between two copies.
 */

/** @param {() => unknown} condition @param {string} what */
export async function until(condition, what) {
  for (const deadline = Date.now() + patience; !(await condition()); await new Promise((resolve) => setTimeout(resolve, 2))) {
    if (Date.now() > deadline) throw new Error(`gave up waiting until ${what}`);
  }
}

/** A file's bytes, wherever the client has them from. @param {string} url */
const contentOf = async (url) => (await fetch(url)).text();

class User {
  /** @type {number | undefined} The next response breaks after this many bytes. */
  cutAfter;
  error = "";

  /** @param {string} session */
  constructor(session) {
    this.session = session;
    this.path = `${gateway}/v1/sessions/${session}`;
  }

  /** @type {typeof globalThis.fetch} */
  fetch = async (url, init) => {
    let left = this.cutAfter;
    this.cutAfter = undefined;
    const response = await fetch(url, init);
    if (left === undefined || !response.ok || !response.body) return response;
    const cut = new TransformStream({
      transform(chunk, controller) {
        controller.enqueue(chunk.slice(0, left));
        if ((left = Number(left) - chunk.length) <= 0) controller.error(new TypeError("network error"));
      },
    });
    return new Response(response.body.pipeThrough(cut), response);
  };

  cancel() {
    return fetch(`${this.path}/inbox`, { method: "POST", body: '{"kind": "cancel"}' });
  }
}

export class AISDKUser extends User {
  /** @type {any} What useChat last returned. */
  chat;
  /** @type {import("react-test-renderer").ReactTestRenderer | undefined} */
  #page;
  #shown = {};
  /** @type {(marker: object) => void} */
  #render = () => {};

  /** @returns {Promise<any[]>} */
  async history() {
    return (await fetch(`${gateway}/v1/chat/${this.session}/messages`)).json();
  }

  async load() {
    this.close();
    /** @type {any} useChat may bring a copy of "ai" of its own, whose types differ. */
    const options = {
      id: this.session,
      messages: await this.history(),
      transport: new DefaultChatTransport({ api: `${gateway}/v1/chat`, fetch: this.fetch }),
      sendAutomaticallyWhen: (/** @type {any} */ chat) =>
        lastAssistantMessageIsCompleteWithApprovalResponses(chat) || lastAssistantMessageIsCompleteWithToolCalls(chat),
      onToolCall: (/** @type {any} */ { toolCall }) =>
        void this.chat.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, output: "Oslo" }),
    };
    const previous = this.chat;
    const Page = () => {
      this.chat = useChat(options);
      [this.#shown, this.#render] = useState({});
      return null;
    };
    this.#page = create(createElement(Page));
    await until(() => this.chat?.sendMessage !== previous?.sendMessage, "the page shows");
  }

  close() {
    this.#page?.unmount();
  }

  /** Waits for an action, for the requests that follow from it, and for React to show it all. @param {unknown} action */
  async #settle(action) {
    await action;
    await until(async () => {
      await new Promise((resolve) => setImmediate(resolve)); // a request that follows by itself has begun by then
      const marker = {};
      this.#render(marker);
      await until(() => this.#shown === marker, "React renders");
      return ["ready", "error"].includes(this.chat.status);
    }, "the chat is idle");
    this.error = this.chat.error?.message ?? "";
  }

  /** @param {Draft} draft */
  #parts({ text, file, invalid }) {
    const files = file ? [{ type: "file", mediaType: "text/plain", filename: "a.txt", url: `data:text/plain;base64,${btoa(file)}` }] : [];
    return [...files, { type: "text", text }, ...(invalid ? [{ type: "data-x", data: 1 }] : [])];
  }

  /** @param {string} id @param {Draft} draft */
  send(id, draft) {
    return this.#settle(this.chat.sendMessage({ id, parts: this.#parts(draft), metadata: draft.context }, { body: draft.context }));
  }

  /** @param {string} id @param {Draft} draft */
  edit(id, draft) {
    return this.#settle(this.chat.sendMessage({ messageId: id, parts: this.#parts(draft) }));
  }

  /** @param {string} id */
  regenerate(id) {
    const last = this.chat.messages.findLast((/** @type {any} */ m) => m.role === "user");
    return this.#settle(this.chat.regenerate(last.id === id ? {} : { messageId: id }));
  }

  /** @returns {string | undefined} */
  get approval() {
    return this.chat.messages.at(-1)?.parts.find((/** @type {any} */ p) => p.state === "approval-requested")?.approval.id;
  }

  /** @param {boolean} approved */
  answer(approved) {
    return this.#settle(this.chat.addToolApprovalResponse({ id: this.approval, approved }));
  }

  reconnect() {
    return this.#settle(this.chat.resumeStream());
  }

  abort() {
    return this.chat.stop();
  }

  get text() {
    return JSON.stringify(this.chat.messages.at(-1) ?? "");
  }

  held() {
    return this.#show(this.chat.messages);
  }

  async stored() {
    return this.#show(await this.history());
  }

  /** @param {any[]} messages @returns {Promise<Shown[]>} */
  async #show(messages) {
    // The SDK that useChat brings drops the name of a file that a stream sends.
    const show = async (/** @type {any} */ p) =>
      p.type === "file" ? [await contentOf(p.url)] : [p.type, p.text, p.state, p.input, p.output, p.errorText, p.url, p.data].filter(Boolean);
    const shown = messages.map(async ({ id, role, parts }) => ({
      id,
      role,
      content: await Promise.all(parts.filter((/** @type {any} */ p) => p.type !== "step-start").map(show)),
    }));
    return Promise.all(shown);
  }
}

export class AGUIUser extends User {
  agent = this.#newAgent();
  /** @type {Set<string>} The ids of the messages that the gateway refused. */
  #refused = new Set();

  #newAgent() {
    return new HttpAgent({ url: `${this.path}/agui?wait=0`, threadId: this.session, fetch: this.fetch });
  }

  async load() {
    this.agent = this.#newAgent();
    await this.#run();
  }

  close() {}

  /** @param {import("@ag-ui/client").RunAgentParameters} [parameters] */
  async #run(parameters = {}) {
    /** @type {string[]} */
    let calls = [];
    this.error = "";
    const resume = parameters.resume ?? this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: /** @type {const} */ ("cancelled") }));
    this.agent.pendingInterrupts = [];
    await this.agent
      .runAgent(
        { ...parameters, resume },
        {
          onRunFinishedEvent: (end) => void (calls = (end.outcome === "success" && end.pendingToolCallIds) || []),
          onRunErrorEvent: ({ event }) => void (this.error = event.message),
        },
      )
      .catch((error) => void (this.error = String(error)));
    for (const id of calls) this.agent.addMessage({ id: `${id} done`, role: "tool", toolCallId: id, content: "Oslo" });
    if (calls.length > 0) await this.#run();
  }

  /** @param {string} id @param {Draft} draft @returns {any} */
  #message(id, { text, file, invalid }) {
    const source = invalid ? { type: "file", value: "elsewhere" } : { type: "data", value: btoa(file ?? ""), mimeType: "text/plain" };
    const content = file || invalid ? [{ type: "text", text }, { type: "document", source, metadata: { filename: "a.txt" } }] : text;
    return { id, role: "user", content };
  }

  /** @param {string} id @param {Draft} draft */
  async send(id, draft) {
    const asked = this.agent.pendingInterrupts;
    this.agent.addMessage(this.#message(id, draft));
    const { context } = draft;
    if (context) this.agent.setState(context);
    await this.#run(context && { forwardedProps: context, context: [{ description: "d", value: "v" }], tools: [{ name: "locate", description: "d" }] });
    if (!draft.invalid) return;
    this.agent.pendingInterrupts = asked;
    this.#refused.add(id);
  }

  /** @param {string} id @param {Draft} [draft] */
  edit(id, draft) {
    const at = this.agent.messages.findIndex((m) => m.id === id);
    this.agent.setMessages([...this.agent.messages.slice(0, at), draft ? this.#message(id, draft) : this.agent.messages[at]]);
    return this.#run({ resume: [] });
  }

  /** @param {string} id */
  regenerate(id) {
    return this.edit(id);
  }

  get approval() {
    return this.agent.pendingInterrupts[0]?.id;
  }

  /** CopilotKit sends its payload as a string. @param {boolean} approved */
  answer(approved) {
    this.agent.setMessages(this.agent.messages.filter(({ id }) => !this.#refused.has(id))); // the newest would fail the run
    const payload = approved ? JSON.stringify({ approved }) : { approved };
    return this.#run({ resume: [{ interruptId: this.approval, status: "resolved", payload }] });
  }

  reconnect() {
    return this.#run({ resume: [] });
  }

  abort() {
    this.agent.abortRun();
  }

  get text() {
    return JSON.stringify(this.agent.messages.at(-1) ?? "");
  }

  /** @returns {Promise<Shown[]>} */
  held() {
    const show = async (/** @type {any} */ p) => (p.source?.type === "url" ? [p.metadata?.filename, await contentOf(p.source.value)] : p);
    const shown = this.agent.messages.map(async (/** @type {any} */ m) => ({
      id: m.id,
      role: m.role,
      content: [...(await Promise.all([m.content?.files ?? m.content ?? []].flat().map(show))), m.toolCalls, m.metadata].filter(Boolean),
    }));
    return Promise.all(shown);
  }

  async stored() {
    const other = new AGUIUser(this.session);
    await other.load();
    return other.held();
  }
}
