/** @import * as api from "../../types/runtime.js" */
/** @import { Turn } from "./turn.js" */

/**
 * @typedef {{toolCallId: string, toolName: string, input?: unknown, providerExecuted?: boolean}} Call
 * @typedef {{approvalId: string, toolCall: Call, reason?: string, isAutomatic?: boolean}} Approval
 * @typedef {object} StepUsage
 * @property {number} [inputTokens]
 * @property {number} [outputTokens]
 * @property {{cacheReadTokens?: number, cacheWriteTokens?: number}} [inputTokenDetails]
 * @property {{reasoningTokens?: number}} [outputTokenDetails]
 * @typedef {Call & Approval & {
 *   type: string, id: string, text: string, delta: string, output: unknown, preliminary?: boolean, error: unknown,
 *   usage: StepUsage, finishReason: string, file: {mediaType: string, base64: string},
 * }} Part A part of streamText's stream. Which of these members it has depends on its type.
 */

/**
 * Publishes what streamText produces. When that stops for approvals, it asks for them and calls the model again.
 * @param {Turn} turn
 * @param {Parameters<api.Turn["pipe"]>[0]} source
 * @param {api.PipeOptions} options
 */
export async function pipe(turn, source, { cost }) {
  if (typeof source !== "function") {
    if ((await publishResult(turn, source, cost)).length === 0) return;
    throw new TypeError("a tool needs approval, so pipe needs a function: turn.pipe((call) => streamText({ ...call, model, tools }))");
  }
  const messages = await modelMessages(turn);
  for (;;) {
    const result = await source({ messages: [...messages], abortSignal: turn.signal });
    const approvals = await publishResult(turn, result, cost);
    if (approvals.length === 0) return;
    const content = await Promise.all(approvals.map(async ({ approvalId, reason, toolCall }) => {
      const { toolCallId, toolName, input, providerExecuted } = toolCall;
      const { allowed, text } = await turn.tool(toolCallId, toolName, input).approve(reason);
      return { type: "tool-approval-response", approvalId, approved: allowed, reason: text || undefined, providerExecuted };
    }));
    messages.push(...(await result.responseMessages), { role: "tool", content });
  }
}

/**
 * Returns the approvals that the result waits for.
 * @param {Turn} turn
 * @param {api.StreamTextResult} result
 * @param {api.PipeOptions["cost"]} cost
 */
async function publishResult(turn, result, cost) {
  /** @type {Approval[]} */
  const approvals = [];
  /** @type {Set<string>} The calls of this step. */
  const calls = new Set();
  const startAttempt = () => {
    turn.closeMessage();
    turn.scope.attemptId = turn.claim.name(); // names what a reset of the step withdraws
    calls.clear();
  };
  const reader = result.stream.getReader();
  const stop = () => void reader.cancel().catch(() => {});
  turn.signal.addEventListener("abort", stop);
  try {
    for (let next; !turn.signal.aborted && !(next = await reader.read()).done; ) {
      const part = /** @type {Part} */ (next.value);
      const tool = () => turn.tool(part.toolCallId, part.toolName);
      switch (part.type) {
        case "reset-step":
          await turn.emit("message.retracted", { toolCallIds: [...calls] });
          startAttempt();
          break;
        case "start-step":
          startAttempt();
          break;
        case "text-delta":
          await turn.text(part.text);
          break;
        case "reasoning-delta":
          await turn.reason(part.text);
          break;
        case "file":
          await turn.attach({ url: `data:${part.file.mediaType};base64,${part.file.base64}` });
          break;
        case "tool-input-start":
          calls.add(part.id);
          await turn.startTool(part.toolName, undefined, { id: part.id });
          break;
        case "tool-input-delta":
          await turn.emit("tool.args", { delta: part.delta }, { toolCallId: part.id });
          break;
        case "tool-call":
          if (calls.has(part.toolCallId)) await turn.emit("tool.args", { input: part.input }, { toolCallId: part.toolCallId });
          else await turn.startTool(part.toolName, part.input, { id: part.toolCallId });
          calls.add(part.toolCallId);
          break;
        case "tool-result":
          if (!part.preliminary) await tool().result(part.output);
          else await tool().progress(typeof part.output === "string" ? part.output : JSON.stringify(part.output));
          break;
        case "tool-error":
          await tool().fail(part.error);
          break;
        case "tool-output-denied":
          await tool().fail("The call was denied.");
          break;
        case "tool-approval-request":
          if (!part.isAutomatic) approvals.push(part);
          break;
        case "finish-step": {
          const usage = usageOf(part.usage);
          await turn.addUsage(usage, cost?.(usage));
          break;
        }
        case "finish":
          turn.stopReason = part.finishReason;
          break;
        case "error":
          throw part.error;
        case "abort":
          throw new Error("the model call was aborted");
      }
    }
    turn.signal.throwIfAborted();
    turn.closeMessage();
    return approvals;
  } finally {
    turn.scope.attemptId = undefined;
    turn.signal.removeEventListener("abort", stop);
    stop();
  }
}

/**
 * The AI SDK counts cached tokens among the input, and agentfold apart from it.
 * @param {StepUsage} usage
 * @returns {Required<api.Usage>}
 */
function usageOf({ inputTokens = 0, outputTokens = 0, inputTokenDetails, outputTokenDetails }) {
  const { cacheReadTokens = 0, cacheWriteTokens = 0 } = inputTokenDetails ?? {};
  const reasoningTokens = outputTokenDetails?.reasoningTokens ?? 0;
  return { inputTokens: Math.max(0, inputTokens - cacheReadTokens - cacheWriteTokens), outputTokens, cacheReadTokens, cacheWriteTokens, reasoningTokens };
}

/** @type {typeof api.modelMessages} */
export async function modelMessages(turn) {
  const messages = [];
  for (const { role, text = "", attachments = [], toolCalls = [], toolCallId, name, output = null, isError } of await turn.history()) {
    if (role === "tool") {
      const type = (isError ? "error-" : "") + (typeof output === "string" ? "text" : "json");
      messages.push({ role, content: [{ type: "tool-result", toolCallId, toolName: name, output: { type, value: output } }] });
    } else if (role === "system") {
      messages.push({ role, content: text });
    } else {
      /** @type {object[]} */
      const content = text ? [{ type: "text", text }] : [];
      for (const { fileId, url, mediaType = "application/octet-stream", name } of attachments) {
        const data = fileId ? await turn.file(fileId) : url;
        if (data) content.push({ type: "file", data, mediaType, filename: name });
      }
      content.push(...toolCalls.map(({ id, name, input = {} }) => ({ type: "tool-call", toolCallId: id, toolName: name, input })));
      messages.push({ role: role === "assistant" ? role : "user", content });
    }
  }
  return messages;
}
