// Reads one turn of canonical events, has the stock AG-UI client fold the same turn, and prints events a second.
import { readFileSync } from "node:fs";
import { HttpAgent } from "@ag-ui/client";

/** @type {{type: string, toolCallId?: string, payload: Record<string, any>}[]} */
const turn = JSON.parse(readFileSync(0, "utf8"));
const run = { threadId: "t", runId: "r" };
const open = new Set();
const events = turn.flatMap(({ type, toolCallId, payload }) => {
  const { messageId, delta } = payload;
  /** @type {Record<string, object[]>} */
  const translations = {
    "turn.started": [{ type: "RUN_STARTED", ...run }],
    "turn.completed": [{ type: "RUN_FINISHED", ...run }],
    "model.delta": [...(open.has(messageId) ? [] : [{ type: "TEXT_MESSAGE_START", messageId }]), { type: "TEXT_MESSAGE_CONTENT", messageId, delta }],
    "model.completed": [{ type: "TEXT_MESSAGE_END", messageId }],
    "tool.started": [
      { type: "TOOL_CALL_START", toolCallId, toolCallName: payload.name },
      { type: "TOOL_CALL_ARGS", toolCallId, delta: JSON.stringify(payload.input) },
      { type: "TOOL_CALL_END", toolCallId },
    ],
    "tool.result": [{ type: "TOOL_CALL_RESULT", toolCallId, messageId: `${toolCallId}-result`, content: payload.output }],
  };
  open.add(messageId);
  return translations[type] ?? [];
});
const body = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");

const times = [];
for (let round = 0; round < 15; round++) {
  const agent = new HttpAgent({
    url: "http://127.0.0.1/unused",
    fetch: async () => new Response(body, { headers: { "content-type": "text/event-stream" } }),
  });
  const start = performance.now();
  await agent.runAgent();
  times.push(performance.now() - start);
  if (agent.messages.length < 8) throw new Error("the client did not fold the turn");
}
console.log((turn.length / times.sort((a, b) => a - b)[7]) * 1000);
