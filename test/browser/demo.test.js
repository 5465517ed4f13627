import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, open, profile, serve } from "./harness.js";

const service = await serve({}, "--demo");

test("the demo streams, and its approval can be given", async (t) => {
  const page = await open(await profile(t), service.url);
  await page.getByRole("link", { name: /demo\.live/ }).click();
  // One part is seen growing, through at least three states.
  const seen = new Map();
  await eventually(async () => {
    const parts = await page.locator('.reply[data-state="streaming"]').evaluateAll((rows) => rows.map((row) => [row.dataset.order, row.textContent]));
    for (const [order, text] of parts) seen.set(order, (seen.get(order) ?? new Set()).add(text));
    return [...seen.values()].some((texts) => texts.size >= 3);
  });

  await page.getByRole("link", { name: /demo\.approval/ }).click();
  await page.getByRole("button", { name: "Allow" }).click();
  await page.getByText("Allowed").waitFor();
  await page.getByText("Turn completed").waitFor();
  assert.equal((await service.snapshot("demo.approval")).state.actions[0].status, "resolved");
});
