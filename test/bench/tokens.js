// Writes as many tokens as the prompt says, 50 a second. Each is the time at which it was due, in Unix milliseconds.
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "agentfold/runtime";

await serve(
  async (turn) => {
    for (let n = 0, due = Date.now(); n < Number(turn.prompt); n++, due += 20) {
      if (due > Date.now()) await sleep(due - Date.now());
      await turn.text(`${due};`);
    }
  },
  { concurrency: 200 },
);
