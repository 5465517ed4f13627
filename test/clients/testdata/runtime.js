// The runtime of the scenarios. runtime_test.go says what each prompt does.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "agentfold/runtime";

async function hang(agent, turn) {
  await agent.text("working");
  if (!agent.signal.aborted) await once(agent.signal, "abort");
  console.log("stopped", turn.sessionId);
  throw agent.signal.reason;
}

const conclude = (tool, answer) => (answer.allowed ? tool.result("done") : tool.fail("denied"));

const prompts = {
  async all(turn) {
    await turn.reason("hm");
    for (const half of "a😀".split("")) await turn.text(half);
    const tool = await turn.startTool("big", { n: 1 });
    await tool.result("x".repeat(2 << 20));
    await turn.subagent({ description: "helper" }, (agent) => agent.text("inner"));
    await turn.show("card", 1, { id: "c" });
    await turn.show("card", 2, { id: "c" });
    await turn.text(turn.payload.metadata.tag);
    await turn.addUsage({ inputTokens: 3 }, 0.5);
  },
  async history(turn) {
    await turn.text((await turn.history()).map(({ role, text, output }) => `${role}:${text ?? output?.length ?? ""}`).join(" "));
  },
  async files(turn) {
    await turn.text(new TextDecoder().decode(await turn.file(turn.attachments[0].fileId)));
    await turn.attach({ url: "data:text/plain,out" });
  },
  async approve(turn) {
    const tool = await turn.startTool("rm", {});
    await conclude(tool, await tool.approve("Sure?"));
  },
  durable: async (turn) => turn.suspendForApproval(await turn.startTool("rm", {}), "Sure?"),
  async count(turn) {
    for (let n = 0; n < 100; n++) await Promise.all([turn.text(`${n} `), sleep(5)]);
    await turn.text(String((await turn.ask("More?")).value));
  },
  hang: (turn) => (turn.attempt > 1 ? turn.text("again") : hang(turn, turn)),
  background: (turn) => void turn.subagent({ description: "helper", background: true }, (agent) => hang(agent, turn)),
  fail: () => Promise.reject(new Error("broken")),
};

await serve(
  (turn) => {
    console.log("ran", turn.sessionId, turn.prompt);
    if (turn.resumed) return conclude(turn.resumed.tool, turn.resumed);
    return turn.prompt in prompts ? prompts[turn.prompt](turn) : turn.text(turn.prompt);
  },
  { prefix: process.argv[2], drainMs: 3000 },
);
