// axe-core on every view, light and dark, at desktop and phone width. TEST_SCREENSHOTS names a directory for a picture of each.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import axe from "axe-core";
import { approval, at, form, message, pixel, prompt, subagent, tool } from "./events.js";
import { eventually, open, profile } from "./harness.js";
import { frames, phone, press, service } from "./inspector/page.js";

const reply = "## Findings\n\nThe **retry** charges twice; see [the docs](https://example.com) and `charge()`.\n\n- [x] Reproduce\n- [ ] Fix\n\n" +
  "| File | Lines |\n|---|--:|\n| pay.go | 12 |\n\n```go\nif err != nil {\n\treturn err\n}\n```\n> Idempotency keys help.";
const inside = { subagentId: "s" };
await service.publish("tour", [
  { type: "session.updated", payload: { title: "Fix the double charge on retry", model: "scripted" } },
  ...prompt("t", "Customers are charged twice. Find out why."),
  { type: "model.requested" }, { type: "reasoning.delta", payload: { messageId: "m", delta: "Start with the tests." } }, message("m", reply),
  ...tool("test", "Bash", { command: "go test ./pay" }, "\x1b[32mok\x1b[0m \x1b[31mFAIL\x1b[0m \x1b[33mskip\x1b[35m a\x1b[36m b"),
  ...subagent("s", "Review the payment client for retries"), ...tool("read", "Read", { path: "pay.go" }, "package pay", inside),
  { type: "tool.started", toolCallId: "grep", payload: { name: "Grep", input: { pattern: "retry(" } }, ...inside },
  { type: "tool.failed", toolCallId: "grep", payload: { error: "unclosed group" }, ...inside },
  { type: "subagent.completed", ...inside }, { type: "tool.result", toolCallId: "s", payload: { output: "The client retries **without a key**." } },
  { type: "task.created", taskId: "k", payload: { objective: "Add a key" } }, { type: "task.started", taskId: "k" }, { type: "task.completed", taskId: "k" },
  { type: "handoff.requested", handoffId: "h", payload: { from: "lead", to: "reviewer" } }, { type: "artifact.changed", artifactId: "a", payload: { title: "Patch" } },
  { type: "tool.exploded" }, { type: "turn.completed", turnId: "t", payload: { usage: { inputTokens: 18_000, outputTokens: 900 }, costUsd: 0.21 } },
].map((event, i) => at(i * 0.7, event)));
await service.publish("asking", [...prompt("t", "Ship it"), ...tool("c", "Bash", { command: "make" }, "ok"), { type: "tool.started", toolCallId: "z", payload: { name: "Push" } }].map((event) => ({ ...event, epoch: 1 })),
  { type: "turn.started", turnId: "u", epoch: 2 },
  form("q", { dryRun: { type: "boolean", default: true, description: "Change nothing" }, replicas: { type: "integer", description: "How many to run" }, zones: { type: "array", items: { enum: ["eu", "us"] } } }, ["replicas"]),
  approval("a", "d", { command: "kubectl rollout restart deploy/pay" }));
await service.publish("files", { type: "turn.submitted", turnId: "t", payload: { text: "What is this?", attachments: [pixel] } },
  { type: "custom.updated", payload: { name: "weather", data: { degrees: 3 } } },
  { type: "model.completed", payload: { text: "A dot.", attachments: [{ name: "report.pdf", url: "https://example.com/report.pdf" }] } });
const grep = (await service.snapshot("tour")).state.tools.find(({ name }) => name === "Grep").order;

/** Each view's address, the text that shows it has loaded, and what is then done in it. */
const views = {
  home: ["", "Fix the double charge"],
  transcript: ["sessions/tour", "Turn completed", (page) => page.locator(".card-gist", { hasText: "go test" }).click()],
  details: [`sessions/tour?row=${grep}`, '"tool.started"'],
  waterfall: ["sessions/tour/waterfall", "Next failure"],
  selected: [`sessions/tour/waterfall?row=${grep}`, '"tool.started"'],
  timeline: ["sessions/tour/timeline", "turn.completed"],
  team: ["sessions/tour/team", "Roster"],
  search: ["sessions/tour/search", "Fix the double charge", async (page) => {
    await page.getByLabel("Text to find").fill("retr");
    await page.locator("mark").first().waitFor();
  }],
  diagnostics: ["sessions/asking/diagnostics", "A new runtime took over"],
  form: ["sessions/asking", "How many to run", (page) => press(page, "Send answer")],
  outcome: ["sessions/asking", "How many to run", async (page) => {
    await page.route("**/actions/*", (route) => route.abort());
    await press(page, "Next request");
    await press(page, "Allow");
    await page.getByText("may not have arrived").waitFor();
  }],
  missing: ["sessions/nobody", "No session has this id", (page) => press(page, "Dismiss")],
  menu: ["sessions/tour", "Turn completed", (page) => press(page, "More actions")],
  edit: ["sessions/tour", "Turn completed", async (page) => {
    await page.keyboard.press("Escape");
    await press(page, "Edit");
  }],
  files: ["sessions/files", "report.pdf", (page) => page.locator("[type=file]").setInputFiles({ name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("Hi") })],
  delete: ["sessions/files", "report.pdf", async (page) => {
    await press(page, "More actions");
    await press(page, "Delete…");
  }],
  workers: ["workers", "Storage"],
  token: ["", "Fix the double charge", (page) => press(page, "Access token")],
};

for (const [device, options] of Object.entries({ desktop: {}, phone })) {
  test(`no view has a serious finding on a ${device}`, async (t) => {
    const page = await open(await profile(t, options), service.url);
    await page.evaluate(axe.source);
    const findings = [];
    for (const [name, [address, loaded, act]] of Object.entries(views)) {
      await page.goto(`${service.url}/#/${address}`);
      await page.getByText(loaded).locator("visible=true").first().waitFor();
      await act?.(page);
      await eventually(async () => (await page.locator(".session-name").count()) > 0);
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        await frames(page);
        if (process.env.TEST_SCREENSHOTS) await page.screenshot({ path: join(process.env.TEST_SCREENSHOTS, `${device}-${colorScheme}-${name}.png`) });
        // Only the colours differ between the two themes.
        const rules = colorScheme === "dark" ? { runOnly: ["color-contrast", "link-in-text-block"] } : {};
        const { violations } = await page.evaluate((rules) => globalThis.axe.run({ ...rules, preload: false, resultTypes: ["violations"] }), rules);
        for (const { id, impact, nodes } of violations) {
          if (impact === "serious" || impact === "critical") findings.push(`${name}, ${colorScheme}: ${id} at ${nodes.map((node) => node.target).join("; ")}`);
        }
      }
    }
    assert.deepEqual(findings, []);
  });
}
