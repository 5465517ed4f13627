// An AG-UI server made of TanStack AI, with one tool, which needs an approval. It prints its URL.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { chat, chatParamsFromRequestBody, toServerSentEventsResponse, toolDefinition } from "@tanstack/ai";
import { createOpenaiChatCompletions } from "@tanstack/ai-openai";
import { z } from "zod";

const { OPENAI_API_KEY = "", OPENAI_BASE_URL } = process.env;
const adapter = createOpenaiChatCompletions("gpt-4o", OPENAI_API_KEY, { baseURL: OPENAI_BASE_URL });

const touch = toolDefinition({
  name: "touch",
  description: "Creates a file",
  inputSchema: z.object({ file: z.string() }),
  needsApproval: true,
}).server(({ file }) => {
  appendFileSync(file, "x");
  return "touched";
});

const server = createServer(async (request, response) => {
  const abortController = new AbortController();
  response.on("close", () => abortController.abort());
  const { messages, threadId, runId, parentRunId, resume } = await chatParamsFromRequestBody(await json(request));
  const events = chat({ adapter, tools: [touch], messages, threadId, runId, parentRunId, resume, abortController });
  const reply = toServerSentEventsResponse(events, { abortController });
  response.writeHead(reply.status, Object.fromEntries(reply.headers));
  for await (const chunk of reply.body ?? []) response.write(chunk);
  response.end();
});
server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`http://127.0.0.1:${port}`);
});
