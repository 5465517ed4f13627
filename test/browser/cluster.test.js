// browser_test.go starts a cluster of three NATS servers for this test, and names the process of one of them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { message } from "./events.js";
import { eventually, inspectorUrl, open, profile, serve } from "./harness.js";

const service = await serve({ NATS_URL: process.env.TEST_NATS_URL, REPLICAS: "3" });

test("the Workers page shows that one of three nodes is down, and sessions go on", async (t) => {
  const page = await open(await profile(t), `${service.url}/#/workers`);
  await page.getByRole("row", { name: /agent_events Healthy.*3 of 3/ }).waitFor();
  process.kill(Number(process.env.TEST_NATS_PID), "SIGKILL");
  await eventually(async () => {
    const rows = await page.getByRole("row", { name: /agent_/ }).allTextContents();
    assert.ok(rows.length > 0 && rows.every((row) => /Degraded.*2 of 3/.test(row)), String(rows));
  });
  await page.getByText("is down or behind").waitFor();
  await page.getByText("Ready", { exact: true }).waitFor();

  await service.publish("survivor", message("m", "Still here"));
  await page.goto(inspectorUrl(service, "survivor"));
  await page.getByText("Still here").waitFor();
  await page.getByText("Live", { exact: true }).waitFor();
});
