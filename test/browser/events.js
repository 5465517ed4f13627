// Sessions for the tests.

export const delta = (messageId, text, scope = {}) => ({ type: "model.delta", payload: { messageId, delta: text }, ...scope });

export const message = (messageId, text, scope = {}) => ({ type: "model.completed", payload: { messageId, text, continues: true }, ...scope });

export const prompt = (turnId, text) => [{ type: "turn.submitted", turnId, payload: { text } }, { type: "turn.started", turnId }];

export const approval = (actionId, toolCallId, input) => [
  { type: "tool.started", toolCallId, payload: { name: "Bash", input } },
  { type: "action.required", actionId, toolCallId, payload: { actionType: "tool_confirmation", name: "Bash", input } },
];

const words = ["fold ", "naïve ", "日本語", "🙂", "\n\n", "\uFEFF", '"quoted" ', "a long run of plain words, ".repeat(12)];

/** One turn with a bit of every list of the state, and text whose bytes and characters differ in number. */
export function turn(n, pick) {
  const [m, c, s] = [`m${n}`, `c${n}`, `s${n}`];
  const deltas = (count, id, scope) => Array.from({ length: count }, () => delta(id, words[pick(words.length)], scope));
  const extras = [
    [
      { type: "tool.started", toolCallId: s, payload: { name: "Agent" } },
      { type: "subagent.started", subagentId: s, toolCallId: s, payload: { description: `Look into ${n}` } },
      ...deltas(4, `${m}s`, { subagentId: s }),
      { type: "subagent.completed", subagentId: s, payload: { summary: "Done" } },
      { type: "handoff.requested", handoffId: s, payload: { from: "a", to: "b" } },
    ],
    [...deltas(3, `${m}x`), { type: "message.retracted", payload: { messageId: `${m}x` } }],
    [{ type: "artifact.changed", artifactId: `a${pick(3)}`, payload: { title: `Report ${n}` } }, { type: "evidence.changed", evidenceId: "v" }],
    [{ type: "task.started", taskId: `k${n}`, payload: { objective: "Index" } }, { type: "task.completed", taskId: `k${n - 5}` }],
    [{ type: "session.updated", payload: { [`fact${pick(4)}`]: pick(3) ? "x".repeat(pick(3000)) : null } }],
    [{ type: "runtime.error", threadId: "side", payload: { message: `Fault ${pick(3)}` } }, { type: "review.verdict", payload: { verdict: "ok" } }],
    [{ type: "action.required", actionId: `d${n}`, payload: { durable: true, prompt: "Later?" } }],
  ];
  return [
    ...prompt(`t${n}`, `Prompt ${n}`),
    { type: "reasoning.delta", payload: { messageId: m, delta: "Hmm" } },
    ...deltas(1 + pick(30), m),
    // This one is never completed: it grows across turns and pages.
    ...deltas(3, "endless", { threadId: "log" }),
    ...approval(`r${n}`, c, { command: `make ${n}` }),
    { type: "tool.result", toolCallId: c, payload: { output: "line\n".repeat(pick(600)) } },
    ...extras[n % extras.length],
    pick(3) ? { type: "model.completed", payload: { messageId: m, continues: true } } : message(m, `Rewritten ${n} 🙂`),
    { type: "turn.completed", turnId: `t${n}`, payload: { usage: { inputTokens: 10, outputTokens: 5 }, costUsd: 0.25 } },
  ];
}

export const turns = (from, to, pick) => Array.from({ length: to - from }, (_, i) => turn(from + i, pick)).flat();

export const tool = (toolCallId, name, input, output, scope = {}) => [
  { type: "tool.started", toolCallId, payload: { name, input }, ...scope },
  { type: "tool.result", toolCallId, payload: { output }, ...scope },
];

export const subagent = (id, description) => [
  { type: "tool.started", toolCallId: id, payload: { name: "Agent" } },
  { type: "subagent.started", subagentId: id, toolCallId: id, payload: { description } },
];

export const form = (actionId, properties, required = []) =>
  ({ type: "action.required", actionId, payload: { prompt: "Deploy?", responseSchema: { type: "object", properties, required } } });

/** Gives an event the time of so many seconds into a day. */
export const at = (seconds, event) => ({ ...event, timestamp: new Date(Date.UTC(2026, 0, 1) + seconds * 1000).toISOString() });

export const times = (n, make) => Array.from({ length: n }, (_, i) => make(i)).flat();

/** A picture of one pixel. */
export const pixel = {
  name: "dot.png",
  mediaType: "image/png",
  url: "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGPwD7oJAAJuAXtbd+qhAAAAAElFTkSuQmCC",
};
