// Drives the stock clients for the Go tests. Each line of standard input is a command for one named client. It is
// answered by a line with "attached" once a response has begun, and by a line with all that the client holds at the end.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  validateUIMessages,
} from "ai";

/**
 * @typedef {object} Command
 * @property {number} id
 * @property {string} client
 * @property {"agui" | "aisdk"} protocol
 * @property {string} base
 * @property {string} session
 * @property {string} [query]
 * @property {string} [token]
 * @property {{id: string, text: string}} [prompt]
 * @property {Record<string, unknown>} [answers] payloads by interrupt or approval id
 * @property {boolean} [again] send the last request again
 *
 * @typedef {object} Item
 * @property {string} kind
 * @property {string} [text]
 * @property {string} [id]
 * @property {string} [name]
 * @property {unknown} [input]
 * @property {unknown} [output]
 * @property {string} [subagent]
 * @property {string} [state]
 */

/** @type {string[]} The clients only warn of much that is wrong with a stream. */
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // what they log here, they also throw

/** @param {object} line */
const say = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);

/** @param {Command} command @returns {Record<string, string>} */
const headersOf = ({ token }) => (token ? { Authorization: `Bearer ${token}` } : {});

class AGUIClient {
  /** @param {Command} command */
  constructor(command) {
    this.agent = new HttpAgent({ url: "", threadId: command.session });
  }

  /** @param {Command} command @param {() => void} attached */
  async run(command, attached) {
    const { agent } = this;
    agent.url = `${command.base}/v1/sessions/${encodeURIComponent(command.session)}/agui${command.query ?? ""}`;
    agent.headers = headersOf(command);
    if (command.prompt) agent.addMessage({ id: command.prompt.id, role: "user", content: command.prompt.text });
    const resume = Object.entries(command.answers ?? {}).map(([interruptId, payload]) =>
      payload === null
        ? { interruptId, status: /** @type {const} */ ("cancelled") }
        : { interruptId, status: /** @type {const} */ ("resolved"), payload },
    );
    let [ended, error] = ["", ""];
    /** @type {Record<string, string>} */
    const subagents = {};
    /** @type {string[]} The custom parts that have no id. */
    const events = [];
    await agent.runAgent(resume.length > 0 ? { resume } : {}, {
      onRunStartedEvent: attached,
      onCustomEvent: ({ event }) => void events.push(`${event.name} ${JSON.stringify(event.value)}`),
      onRunFinishedEvent: ({ outcome }) => void (ended = outcome),
      onRunErrorEvent: ({ event }) => void ([ended, error] = ["error", event.message]),
      onSubagentStartedEvent: ({ event }) => void (subagents[event.subagentRunId] = "running"),
      onSubagentFinishedEvent: ({ event }) => void (subagents[event.subagentRunId] = event.outcome?.type ?? ""),
      onSubagentErrorEvent: ({ event }) => void (subagents[event.subagentRunId] = "error"),
    });
    /** @type {Item[]} */
    const items = [];
    for (const message of agent.messages) {
      const subagent = message.subagentRunId;
      if (message.role === "tool") {
        const call = items.find((item) => item.id === message.toolCallId);
        if (!call) throw new Error(`a result of the unknown call ${message.toolCallId}`);
        call.output = message.content;
      } else if (message.role === "assistant" && message.toolCalls) {
        for (const { id, function: f } of message.toolCalls) {
          items.push({ kind: "tool", id, name: f.name, input: JSON.parse(f.arguments || "null"), subagent });
        }
      } else if (message.role === "activity") {
        items.push({ kind: "custom", text: `${message.activityType} ${message.id} ${JSON.stringify(message.content)}`, subagent });
      } else if (message.content) {
        items.push({ kind: message.role, text: String(message.content), subagent });
      }
    }
    return { items, events, ended, error, subagents, state: agent.state, asked: agent.pendingInterrupts.map(({ id }) => id) };
  }
}

/** Chat is what useChat wraps, with its state in plain memory. @extends {AbstractChat<import("ai").UIMessage>} */
class Chat extends AbstractChat {}

/** @param {import("ai").UIMessage[]} messages @returns {import("ai").ChatState<import("ai").UIMessage>} */
function chatState(messages) {
  return {
    status: "ready",
    error: undefined,
    messages,
    pushMessage(message) {
      this.messages = [...this.messages, message];
    },
    popMessage() {
      this.messages = this.messages.slice(0, -1);
    },
    replaceMessage(index, message) {
      this.messages = this.messages.with(index, { ...message, parts: message.parts.map((part) => ({ ...part })) });
    },
    snapshot: (thing) => structuredClone(thing),
  };
}

class AISDKClient {
  /** @type {Chat | undefined} */
  chat;
  attached = () => {};
  finished = () => {};
  ended = "";
  requests = 0;
  /** @type {unknown} */
  state;

  /** @param {Command} command */
  constructor(command) {
    this.command = command;
  }

  async open() {
    const { base, session, query = "" } = this.command;
    const history = await fetch(`${base}/v1/chat/${encodeURIComponent(session)}/messages`, { headers: headersOf(this.command) });
    if (!history.ok) throw new Error(await history.text());
    const messages = await history.json();
    if (messages.length > 0) await validateUIMessages({ messages });
    return new Chat({
      id: session,
      state: chatState(messages),
      transport: new DefaultChatTransport({
        api: `${base}/v1/chat${query}`,
        headers: () => headersOf(this.command),
        fetch: (url, init) => {
          this.requests++;
          return fetch(url, init).finally(() => this.attached());
        },
      }),
      sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
      onToolCall: ({ toolCall }) => void warnings.push(`${toolCall.toolName} would run in the browser`),
      onData: (part) => void (part.type === "data-state" && (this.state = part.data)),
      onFinish: ({ finishReason, isError }) => {
        const endings = { stop: "success", "tool-calls": "interrupt" };
        this.ended = isError ? "error" : (endings[/** @type {"stop"} */ (finishReason)] ?? "cancelled");
        this.finished();
      },
    });
  }

  /** @param {Command} command @param {() => void} attached */
  async run(command, attached) {
    Object.assign(this, { command, attached, ended: "nothing", requests: 0 });
    const chat = (this.chat ??= await this.open());
    if (command.prompt) {
      await chat.sendMessage({ id: command.prompt.id, role: "user", parts: [{ type: "text", text: command.prompt.text }] });
    } else if (command.answers) {
      const finished = new Promise((resolve) => (this.finished = () => setImmediate(resolve)));
      for (const [id, payload] of Object.entries(command.answers)) {
        await chat.addToolApprovalResponse({ id, .../** @type {{approved: boolean}} */ (payload) });
      }
      await finished;
    } else if (command.again) {
      const [prompt] = chat.messages.slice(-2);
      chat.messages = chat.messages.slice(0, -2);
      await chat.sendMessage(prompt);
    } else {
      await chat.resumeStream();
    }
    if (this.requests !== 1) warnings.push(`${this.requests} requests for one command`);
    const messages = chat.messages.filter(({ parts }) => parts.length > 0);
    if (messages.length > 0) await validateUIMessages({ messages });

    /** @type {Item[]} */
    const items = [];
    /** @type {string[]} */
    const asked = [];
    /** @type {string[]} */
    const events = [];
    /** @type {Record<string, string>} */
    const subagents = {};
    for (const { role, parts } of messages) {
      for (const part of /** @type {any[]} */ (parts)) {
        const subagent = (part.providerMetadata ?? part.toolMetadata)?.agentfold.subagentId;
        if (part.type === "dynamic-tool") {
          const output = part.errorText ?? (typeof part.output === "string" ? part.output : JSON.stringify(part.output));
          items.push({ kind: "tool", id: part.toolCallId, name: part.toolName, input: part.input, output, state: part.state, subagent });
          if (part.state === "approval-requested") asked.push(part.approval.id);
        } else if (part.type === "data-pending-tool") {
          const { toolCallId: id, toolName: name, input, subagentId } = part.data;
          items.push({ kind: "tool", id, name, input, subagent: subagentId });
        } else if (part.type === "steering-message") {
          items.push({ kind: "user", text: part.parts[0].text });
        } else if (part.type === "data-subagent") {
          subagents[part.id] = part.data.status;
        } else if (part.type.startsWith("data-") && part.type !== "data-question") {
          const name = part.type.slice("data-".length);
          if (part.id.startsWith("part~")) events.push(`${name} ${JSON.stringify(part.data)}`);
          else items.push({ kind: "custom", text: `${name} ${part.id} ${JSON.stringify(part.data)}` });
        } else if (part.text) {
          items.push({ kind: part.type === "text" ? role : part.type, text: part.text, subagent });
        }
      }
    }
    return { items, events, ended: this.ended, error: chat.error?.message, subagents, state: this.state, asked, messages: messages.length };
  }
}

/** @type {Map<string, AGUIClient | AISDKClient>} */
const clients = new Map();

/** @param {Command} command */
async function run(command) {
  const { id } = command;
  const client = clients.get(command.client) ?? new (command.protocol === "agui" ? AGUIClient : AISDKClient)(command);
  clients.set(command.client, client);
  try {
    const view = await client.run(command, () => void say({ id, attached: true }));
    say({ id, ...view, warnings: warnings.splice(0) });
  } catch (error) {
    say({ id, thrown: String(error) });
  }
}

for await (const line of createInterface({ input: process.stdin })) void run(JSON.parse(line));
process.exit();
