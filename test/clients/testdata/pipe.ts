import { openai } from "@ai-sdk/openai";
import { modelMessages, serve } from "agentfold/runtime";
import { simulateReadableStream, streamText, type TextStreamPart, type ToolSet } from "ai";

// What the SDK streams when the second step's model call breaks and is repeated.
const reset: TextStreamPart<ToolSet>[] = [
  { type: "start-step", request: {}, warnings: [] },
  { type: "text-delta", id: "1", text: "kept" },
  { type: "start-step", request: {}, warnings: [] },
  { type: "text-delta", id: "2", text: "first try" },
  { type: "reset-step" },
  { type: "text-delta", id: "3", text: "second try" },
];

await serve(async (turn) => {
  if (turn.prompt === "reset") return turn.pipe({ stream: simulateReadableStream({ chunks: reset }), responseMessages: Promise.resolve([]) });
  await turn.pipe(streamText({ model: openai("gpt-4.1"), messages: await modelMessages(turn), abortSignal: turn.signal }));
});
