// A pool that runs the AI SDK, with a tool that needs a person's approval.
// Install this repository's js/, ai, @ai-sdk/openai and zod, set OPENAI_API_KEY, and run: node runtime.js
import { openai } from "@ai-sdk/openai";
import { serve } from "agentfold/runtime";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const inputSchema = z.object({ city: z.string() });
const tools = {
  weather: tool({ description: "Returns the weather in a city", inputSchema, execute: ({ city }) => `Sunny in ${city}` }),
  book: tool({ description: "Books a trip to a city", inputSchema, needsApproval: true, execute: ({ city }) => `Booked ${city}` }),
};

// Example prices, in US dollars for a million tokens. Put in your model's.
const cost = (usage) => (usage.inputTokens * 2 + usage.cacheReadTokens * 0.5 + usage.outputTokens * 8) / 1e6;

await serve((turn) => turn.pipe((call) => streamText({ ...call, model: openai.chat("gpt-4.1"), tools, stopWhen: stepCountIs(10) }), { cost }));
