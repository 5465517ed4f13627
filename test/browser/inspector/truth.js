// The page says what is so, and says when it does not know.
import assert from "node:assert/strict";
import { test } from "node:test";
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { approval, at, delta, message, prompt, times } from "../events.js";
import { eventually, freeAddress, inspectorUrl, open, profile, serve } from "../harness.js";
import { give, goTo, inspect, inView, lists, press, reads, recording, service, shows, withAuthentication } from "./page.js";

test("a gateway with authentication asks for a token, and the page obeys its scope", async (t) => {
  const { guarded, mint } = await withAuthentication();
  const page = await open(await profile(t), inspectorUrl(guarded, "acme.one"));
  await give(page, "not.a.token");
  await page.getByRole("dialog").getByRole("alert").getByText(/token/i).waitFor();
  await give(page, `Bearer ${await mint("--prefix", "acme.", "--rights", "read")} `);
  await shows(page, "Inside acme.one");
  await page.getByText("can read this session, but not answer").waitFor();
  await eventually(async () => assert.deepEqual(await page.locator(".session-name").allTextContents(), ["acme.one"]));
  await page.goto(inspectorUrl(guarded, "other.one"));
  await page.getByText("The token is not for this session").waitFor();
});


test("nothing of the last user remains in any tab after another token, or none", async (t) => {
  const { guarded, mint } = await withAuthentication();
  const [first, second] = await Promise.all(["acme", "other"].map((name) => mint("--prefix", `${name}.`, "--rights", "read,answer", "--subject", name)));
  const context = await profile(t);
  const tabs = [];
  for (let i = 0; i < 2; i++) {
    const tab = (tabs[i] = await open(context, inspectorUrl(guarded, "acme.one")));
    await give(tab, first);
    await tab.getByLabel("Prompt").fill("Secret draft");
  }
  const traces = (tab) => tab.evaluate(() => document.body.textContent + JSON.stringify([sessionStorage, localStorage]));
  await press(tabs[0], "Access token");
  await give(tabs[0], second);
  await lists(tabs[0], "other.one");
  await tabs[1].getByRole("dialog").waitFor();
  for (const tab of tabs) assert.doesNotMatch(await traces(tab), new RegExp(`Secret draft|Inside acme|${first}`));

  await press(tabs[0], "Access token");
  await press(tabs[0], "Forget token");
  await tabs[0].getByText("This gateway needs a token").waitFor();
  assert.doesNotMatch(await traces(tabs[0]), new RegExp(`other|${second}`));
});

test("the page says when NATS is lost behind its gateway, and when the gateway hangs", async (t) => {
  const server = await serve({ NATS_LISTEN: freeAddress() });
  const gateway = await server.gateway();
  await server.publish("outage", message("m", "Before"));
  const context = await profile(t);
  const [workers, page] = [await open(context, `${gateway.url}/#/workers`), await open(context, inspectorUrl(gateway, "outage"))];
  await page.getByText("Live", { exact: true }).waitFor();
  await server.kill();
  await page.getByRole("main").getByText("lost its connection to NATS").waitFor();
  await page.getByText("This list may be out of date").waitFor();
  assert.equal(await page.getByText("Live", { exact: true }).count(), 0);
  await server.start();
  await server.publish("outage", message("n", "After"));
  await shows(page, "Before", "After");
  await page.getByText("Live", { exact: true }).waitFor();

  await workers.getByText("Ready", { exact: true }).waitFor();
  gateway.freeze(t);
  await workers.getByText("The status cannot be read").waitFor();
  assert.equal(await workers.getByText("Ready", { exact: true }).count(), 0);
  await Promise.all([gateway.kill(), server.kill()]);
});

test("a full store shows its limit and its fault", async (t) => {
  const small = await serve();
  const nats = await connect({ servers: small.nats });
  await (await jetstreamManager(nats)).streams.update("agent_events", { max_bytes: 1 << 20 });
  await nats.close();
  const fill = async () => {
    for (let i = 0; i < 500; i++) await small.publish("big", message(`m${i}`, "x".repeat(10_000)));
  };
  await assert.rejects(fill, /store_full/);
  const page = await open(await profile(t), `${small.url}/#/workers`);
  await page.getByText("agent_events is full").waitFor();
  await page.getByRole("row", { name: /agent_events Full.* of 1\.0 MiB/ }).waitFor();
  await small.kill();
});

test("Diagnostics tells of restarts, lost leases, unknown types and each distinct failure", async (t) => {
  const of = (runtime) => (event) => ({ ...event, epoch: runtime, runtimeId: runtime });
  const started = (name) => ({ type: "tool.started", toolCallId: name, payload: { name } });
  await service.publish("ordeal", [...prompt("t", "Go"), started("Deploy")].map(of("one")), [
    ...prompt("u", "Again"), { type: "tool.exploded" },
    ...times(3, (i) => ({ type: "tool.failed", toolCallId: `f${i}`, payload: { name: "Bash", error: `exit code ${i + 1}` } })),
    started("Migrate"), { type: "lease.renewed", payload: { ttlMs: 1 } },
  ].map(of("two")));
  const page = await (await profile(t)).newPage();
  const held = new Promise((resolve) => page.route("**/stream?*", resolve, { times: 1 }));
  await page.goto(inspectorUrl(service, "ordeal", "diagnostics"));
  await page.getByText("Loading…").waitFor();
  assert.equal(await page.getByText("No failures").count(), 0);
  await (await held).continue();
  const callout = (hasText) => page.locator(".callout", { hasText });
  await callout("its lease ran out").getByRole("link", { name: "Tool: Migrate" }).waitFor();
  await callout("unknown type").getByText("tool.exploded").waitFor();
  assert.equal(await callout("exit code").count(), 3);
  await callout("A new runtime took over").getByRole("link", { name: "Tool: Deploy" }).click();
  await page.locator(".tool[aria-current]").getByText("interrupted").waitFor();
});

test("a failure inside a closed subagent shows on its parents", async (t) => {
  if (!(await recording(t, "bb-search-bugfix"))) return;
  const page = await inspect(t, "bb-search-bugfix");
  await eventually(async () => {
    await page.getByRole("region", { name: "Transcript" }).press("Home");
    return page.locator(".subagent > details:not([open]) > summary").getByText(/\d failed/).first().isVisible();
  });
  await goTo(page, "Waterfall");
  await page.getByRole("treeitem", { level: 1, name: /\d failed/ }).first().waitFor();
  await page.getByRole("treeitem", { expanded: false, name: /subagent.*\d failed/ }).first().waitFor();
  await goTo(page, "Next failure");
  await inView(page.getByRole("treeitem", { selected: true, name: /Failed/ }));
});

test("a deleted or mistyped session says so, and has no prompt box unless one is asked for", async (t) => {
  await service.publish("gone", message("m", "Bye"));
  await service.run(["delete", "--yes", "gone"]);
  const page = await inspect(t, "gone");
  for (const [id, says] of [["gone", "This session was deleted"], ["tpyo", "No session has this id"]]) {
    await page.goto(inspectorUrl(service, id));
    await page.getByText(says).waitFor();
    await eventually(async () => assert.doesNotMatch(await page.getByRole("main").innerText(), /Idle|Live/));
    assert.equal(await page.getByRole("textbox", { name: "Prompt" }).count(), 0);
  }
  await press(page, "Start it with a prompt");
  await page.keyboard.type("Hello\n");
  await page.locator(".prompt").getByText("Hello").waitFor();
});

test("durations leave out the wait in a queue, and the waterfall has model calls, tokens and cost", async (t) => {
  await service.publish("timed", at(0, { type: "turn.started", turnId: "t" }),
    at(0, { type: "task.created", taskId: "k", payload: { objective: "Index" } }),
    at(1, { type: "model.requested" }), at(2, delta("m", "Thinking aloud")),
    at(3.2, { type: "model.completed", payload: { messageId: "m", continues: true, usage: { inputTokens: 700 } } }),
    at(5, { type: "task.started", taskId: "k" }), at(6.5, { type: "task.completed", taskId: "k" }),
    at(10, { type: "turn.completed", turnId: "t", payload: { usage: { inputTokens: 1200 }, costUsd: 0.25 } }));
  const page = await inspect(t, "timed", "team");
  await page.getByText("task · completed · 1.5 s").waitFor();
  await goTo(page, "Waterfall");
  await reads(page.locator(".span-meta"), ["1.2K tokens · $0.2510.0 s", "1.5 s", "700 tokens2.2 s"]);
  assert.deepEqual(await page.locator(".span-bar").evaluateAll((bars) => bars.map(({ style }) => [style.left, style.width])),
    [["0%", "100%"], ["50%", "15%"], ["10%", "22%"]]);
  await goTo(page, "Timeline");
  await page.locator(".entry", { hasText: /task\.started.*Index/ }).waitFor();
});
test("the list filters, and opening a session reads it", async (t) => {
  await service.publish("inbox.quiet", message("m", "Done"));
  await service.publish("inbox.asking", approval("a", "c", {}));
  const page = await open(await profile(t), service.url);
  await page.getByRole("searchbox").fill("inbox.");
  await lists(page, "inbox.asking", "inbox.quiet");
  await page.getByText("Needs me").click();
  await lists(page, "inbox.asking");
  await page.getByText("Unread", { exact: true }).click();
  await page.getByRole("link", { name: /inbox.quiet/ }).click();
  await lists(page, "inbox.asking");
  await press(page, "Mark as unread");
  await lists(page, "inbox.asking", "inbox.quiet");
});


test("the list stays true when its last page empties, and when a filter cannot be fetched", async (t) => {
  await Promise.all(times(51, (i) => service.publish(`paged.${i}`, message("m", "Hi"))));
  const page = await open(await profile(t), service.url);
  await page.getByRole("searchbox").fill("paged.");
  await page.getByText("Unread", { exact: true }).click();
  await page.getByText("51 sessions").waitFor();
  await press(page, "Older");
  await eventually(async () => (await page.locator(".session-name").count()) === 1);
  await page.locator(".session-name").click();
  await eventually(async () => (await page.locator(".session-name").count()) === 50);

  await page.route("**/v1/sessions?*", (route) => route.abort());
  await page.getByText("Needs me").click();
  await page.getByText("The gateway cannot be reached").waitFor();
  await lists(page);
});
