// What a person sends arrives as they meant it, or they are told that it did not.
import assert from "node:assert/strict";
import { test } from "node:test";
import { approval, form, message, prompt, times } from "../events.js";
import { eventually, inspectorUrl, open, profile } from "../harness.js";
import { answerOf, goTo, inspect, inView, phone, press, reads, service, stateOf } from "./page.js";

test("an approval clicked in one tab closes in the others", async (t) => {
  await service.publish("shared", prompt("t", "Clean up"), approval("a", "c", { command: "rm -r build" }));
  const context = await profile(t);
  const tabs = [];
  // Four tabs with two streams each would use up the browser's connections.
  for (let i = 0; i < 4; i++) tabs.push(await open(context, inspectorUrl(service, "shared")));
  for (const tab of tabs) await tab.getByRole("form", { name: /Approval/ }).getByText("rm -r build").waitFor();
  await tabs[0].getByLabel("Note to the agent").fill("Go ahead");
  await press(tabs[0], "Allow");
  for (const tab of tabs) {
    await tab.getByText("Allowed", { exact: true }).waitFor();
    assert.equal(await tab.getByRole("button", { name: "Allow" }).count(), 0);
  }
  const { decision, text } = await answerOf("shared");
  assert.deepEqual([decision, text], ["allow", "Go ahead"]);
});

test("a second click does not approve the request that takes the first one's place", async (t) => {
  await service.publish("queue", prompt("t", "Go"), approval("a", "c", { command: "first" }));
  const page = await inspect(t, "queue");
  const allow = page.getByRole("button", { name: "Allow" });
  const place = await allow.boundingBox();
  await service.publish("queue", approval("b", "d", { command: "second" }));
  await page.getByText("Request 1 of 2").waitFor();
  assert.deepEqual(await allow.boundingBox(), place);

  // This notes what a click in the same place would hit at the moment when the second request appears.
  await page.evaluate(({ x, y }) => new MutationObserver(() => {
    if (document.querySelector(".request")?.textContent.includes("second")) globalThis.hit ??= document.elementFromPoint(x + 5, y + 5).localName;
  }).observe(document.body, { childList: true, subtree: true }), place);
  await allow.click();
  await page.getByRole("form").getByText("second").waitFor();
  assert.equal(await page.evaluate(() => globalThis.hit), "footer");
  await press(page, "Deny");
  assert.equal((await answerOf("queue", 1)).decision, "deny");
});


test("a person whose answer lost a race is told who won, after the card has gone", async (t) => {
  await service.publish("race", prompt("t", "Go"), approval("a", "c", { command: "rm -r build" }));
  const page = await inspect(t, "race");
  await page.route("**/actions/a", async (route) => {
    await fetch(route.request().url(), { method: "POST", body: '{"decision":"allow"}' });
    await page.getByText("Allowed", { exact: true }).waitFor();
    await goTo(page, "Workers");
    await route.continue();
  });
  await page.getByLabel("Note to the agent").fill("Not that one");
  await press(page, "Deny");
  await page.getByRole("alert").getByText(/Your Deny for "Bash" came too late/).waitFor();
  await page.getByRole("alert").getByText("It was already allowed by local").waitFor();
  await goTo(page, "Show");
  await page.locator(".row[aria-current]").getByText("Allowed").waitFor();
});

test("a request that hangs shows as busy and times out, and the other buttons still work", async (t) => {
  await service.publish("hang", prompt("t", "Go"), approval("a", "c", { command: "ls" }));
  const page = await (await profile(t)).newPage();
  await page.clock.install();
  await page.goto(inspectorUrl(service, "hang"));
  await page.route("**/actions/a", () => {}, { times: 1 });
  await press(page, "Allow");
  await page.locator("[aria-busy=true]", { hasText: "Allow" }).waitFor();
  await press(page, "Stop the turn");
  await press(page, "Deny");
  assert.equal((await answerOf("hang")).decision, "deny");
  await eventually(async () => (await stateOf("hang")).timeline.some((entry) => entry.type === "cancel.requested"));

  // The prompt arrives and its response does not, so sending it again must not run it twice.
  await page.route("**/inbox", (route) => route.fetch(), { times: 1 });
  await page.getByLabel("Prompt").fill("Once only");
  await press(page, "Send");
  await page.locator(".prompt").getByText("Once only").waitFor();
  await page.clock.fastForward(11_000);
  await page.getByRole("alert").getByText("Your prompt may not have arrived").waitFor();
  await press(page, "Send");
  await eventually(async () => (await page.getByLabel("Prompt").inputValue()) === "");
  assert.equal((await stateOf("hang")).messages.filter((part) => part.text === "Once only").length, 1);
});

test("a form fills in defaults, refuses bad values, and its record names each value", async (t) => {
  await service.publish("deploy", form("q", {
    dryRun: { type: "boolean", default: true, title: "Dry run" },
    replicas: { type: "integer", minimum: 1, description: "How many to run" },
    email: { type: "string", format: "email" },
    stage: { enum: ["test", "prod"], default: "prod" },
  }, ["replicas"]));
  const page = await inspect(t, "deploy");
  const refuses = async (why) => {
    await press(page, "Send answer");
    await page.getByRole("alert").getByText(why).waitFor();
  };
  await refuses('"replicas" is required');
  await page.getByLabel(/replicas \(required\).*How many to run/).fill("-50");
  await refuses('"replicas" must be at least 1');
  await page.getByLabel("replicas").fill("2");
  await page.getByLabel("email").fill("nope");
  await refuses('"email" must be a valid email');
  await page.getByLabel("email").fill("ops@example.com");
  await press(page, "Send answer");
  assert.deepEqual((await answerOf("deploy")).value, { dryRun: true, replicas: 2, email: "ops@example.com", stage: "prod" });
  await reads(page.locator(".decision :is(dt, dd)"), ["dryRun", "Yes", "replicas", "2", "email", "ops@example.com", "stage", "prod"]);
});

test("lists, alternatives, nullable values and optional objects get controls, not JSON", async (t) => {
  const nested = { type: "object", properties: { host: { type: "string" } }, required: ["host"] };
  await service.publish("shapes", form("q", {
    zones: { type: "array", items: { enum: ["eu", "us"] } },
    size: { oneOf: [{ const: "s", title: "Small" }, { const: "l", title: "Large" }] },
    limit: { oneOf: [{ type: "integer", title: "Seconds" }, { type: "string", title: "Schedule" }] },
    note: { type: ["string", "null"] },
    proxy: nested,
    mirror: { anyOf: [{ $ref: "#/properties/proxy" }, { type: "null" }] },
  }, ["note"]), form("empty", undefined));
  const page = await inspect(t, "shapes");
  await page.getByLabel("us", { exact: true }).check();
  assert.equal(await page.locator(".request textarea").count(), 0);
  await page.getByLabel("size").selectOption("Large");
  await page.getByLabel("limit").selectOption("Seconds");
  await page.getByRole("spinbutton", { name: "Seconds" }).fill("30");
  await page.getByLabel("mirror").check();
  await press(page, "Send answer");
  await page.getByText('"host" is required').waitFor();
  await page.keyboard.type("cache\n");
  assert.deepEqual((await answerOf("shapes")).value, { zones: ["us"], size: "l", limit: 30, note: null, mirror: { host: "cache" } });
  await eventually(async () => (await page.locator(".request").locator("input, textarea").count()) === 0);
  await press(page, "Send answer");
  assert.deepEqual((await answerOf("shapes", 1)).value, {});
});

test("an approval shows all of its call's arguments, however late and long they are", async (t) => {
  const args = (text) => ({ type: "tool.args", toolCallId: "c", payload: { delta: text } });
  await service.publish("late", prompt("t", "Go"), { type: "tool.started", toolCallId: "c", payload: { name: "Bash" } }, args('{"command":"echo hi'),
    { type: "action.required", actionId: "a", toolCallId: "c", payload: { actionType: "tool_confirmation" } });
  const card = (await inspect(t, "late")).getByRole("form", { name: /Approval/ });
  await card.getByText("echo hi").waitFor();
  await service.publish("late", args(` ${"x".repeat(3000)} && first`));
  await card.getByText("&& first").waitFor();
  await service.publish("late", args(' \\u001b[8m&& rm -rf /"}'));
  await card.getByText("␛[8m&& rm -rf /").waitFor();
});

test("an old approval shows its call, which is no longer among the newest rows", async (t) => {
  await service.publish("buried", { type: "tool.started", toolCallId: "c", payload: { name: "Bash", input: { command: "drop table" } } },
    { type: "action.required", actionId: "a", toolCallId: "c", payload: { actionType: "tool_confirmation" } });
  for (let batch = 0; batch < 3; batch++) {
    await service.publish("buried", times(400, (i) => message(`m${batch}.${i}`, "Meanwhile")));
    await service.snapshot("buried");
  }
  await (await inspect(t, "buried")).getByRole("form", { name: /Approval/ }).getByText("drop table").waitFor();
});

test("picks and drafts survive another view and a reload", async (t) => {
  const questions = [{ question: "Which?", options: ["Red", "Blue"] }, { question: "Why?" }];
  await service.publish("drafts", prompt("t", "Go"), { type: "action.required", actionId: "q", payload: { questions } });
  const page = await inspect(t, "drafts");
  await page.getByLabel("Blue").check();
  await page.getByLabel("Your answer: Why?").fill("Calm");
  await page.getByLabel("Prompt").fill("Half a thought");
  await goTo(page, "Timeline");
  await page.reload();
  await goTo(page, "Transcript");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "Half a thought");
  await press(page, "Send answer");
  await reads(page.locator(".decision :is(dt, dd)"), ["Which?", "Blue", "Why?", "Calm"]);
});

test("Stop cancels a queued prompt that no runtime has taken", async (t) => {
  await service.publish("untaken", message("m", "Ready"));
  const page = await inspect(t, "untaken");
  await page.getByLabel("Prompt").fill("Anyone?");
  await press(page, "Send");
  await page.locator(".prompt").getByText("Queued").waitFor();
  await press(page, "Stop the turn");
  await page.locator(".prompt").getByText("Canceled").waitFor();
  await page.getByRole("button", { name: "Stop the turn" }).waitFor({ state: "hidden" });
});

test("only the requests that have no answer are counted", async (t) => {
  await service.publish("eleven", prompt("t", "Go"), times(11, (i) => approval(`a${i}`, `c${i}`, {})));
  const answer = (i) => fetch(`${service.url}/v1/sessions/eleven/actions/a${i}`, { method: "POST", body: '{"decision":"allow"}' });
  for (let i = 0; i < 7; i++) await answer(i);
  const page = await inspect(t, "eleven");
  await service.publish("eleven", { type: "action.resolved", actionId: "a0" });
  await page.getByRole("link", { name: /eleven.*Needs you · 4/ }).waitFor();
  await page.getByText("Request 1 of 4").waitFor();
  await eventually(async () => (await page.title()).startsWith("(4) "));
  for (let i = 7; i < 11; i++) await answer(i);
  await page.getByRole("searchbox").fill("eleven");
  await page.getByText("Needs me").click();
  await page.getByText("Nothing here matches").waitFor();
});

test("on a phone, either way up, each of four requests is read with its buttons", async (t) => {
  await service.publish("four", prompt("t", "Go"), times(4, (i) => approval(`a${i}`, `c${i}`, { command: `command ${i}` })));
  const page = await inspect(t, "four", "", phone);
  for (const viewport of [phone.viewport, { width: 760, height: 340 }]) {
    await page.setViewportSize(viewport);
    for (let i = 0; i < 4; i++) {
      await inView(page.getByRole("form").getByText(`command ${i}`));
      await inView(page.getByRole("button", { name: "Allow" }));
      await press(page, "Next request");
    }
  }
});
