// Prints a line for each file of AG-UI events: what the stock client holds after receiving them.
import { readFileSync } from "node:fs";
import { HttpAgent } from "@ag-ui/client";

/** @param {string} path @returns {{type: string}[]} */
function read(path) {
  const text = readFileSync(path, "utf8").replace(/^\uFEFF/, "").trim();
  return text.startsWith("[") ? JSON.parse(text) : text.split("\n").map((line) => JSON.parse(line));
}

for (const path of process.argv.slice(2)) {
  // The client throws on anything but a new run after an error, though servers send a RUN_FINISHED there.
  const events = read(path).filter((event, i, all) => event.type !== "RUN_FINISHED" || all[i - 1]?.type !== "RUN_ERROR");
  const body = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
  const agent = new HttpAgent({
    url: "http://127.0.0.1/unused",
    fetch: async () => new Response(body, { headers: { "content-type": "text/event-stream" } }),
  });
  await agent.runAgent();
  console.log(JSON.stringify({ messages: agent.messages, state: agent.state, interrupts: agent.pendingInterrupts }));
}
