// Starting, editing, forking and tidying conversations.
import assert from "node:assert/strict";
import { test } from "node:test";
import { message, prompt } from "../events.js";
import { eventually, inspectorUrl, open, profile } from "../harness.js";
import { focused, give, goTo, inspect, lists, press, reads, service, shows, stateOf, withAuthentication } from "./page.js";

const exchange = (turnId, asked, reply) => [...prompt(turnId, asked), message(`m${turnId}`, reply), { type: "turn.completed", turnId }];
const prompts = (page, ...texts) => reads(page.locator(".prompt .text"), texts);

async function choose(page, item) {
  await press(page, "More actions");
  await press(page, item);
}

test("a new session starts with a prompt, which the Workers page shows as waiting", async (t) => {
  const page = await open(await profile(t), service.url);
  await press(page, "New session");
  await page.keyboard.type("fresh/1\n");
  await focused(page.getByRole("textbox", { name: "Prompt" }));
  await page.keyboard.type("Hello\n");
  await prompts(page, "Hello");
  assert.equal((await stateOf("fresh/1")).messages[0].text, "Hello");
  await goTo(page, "Workers");
  await page.locator(".stat", { hasText: /^Prompts[1-9]/ }).waitFor();
});

test("an edit and a regeneration withdraw what follows, and an edit that fails keeps its text", async (t) => {
  await service.publish("edited", exchange("a", "France?", "Paris"), exchange("b", "Spian?", "What?"));
  const page = await inspect(t, "edited");
  await shows(page, "Paris", "What?");
  const edit = page.getByRole("button", { name: "Edit", exact: true }).last();
  await page.route("**/inbox", (route) => route.abort(), { times: 1 });
  await edit.click();
  assert.equal(await page.getByLabel("New text").inputValue(), "Spian?");
  await page.getByLabel("New text").fill("Spain?");
  await press(page, "Send the edit");
  await page.getByText("Your edit may not have arrived").waitFor();
  await edit.click();
  await press(page, "Send the edit");
  await prompts(page, "France?", "Spain?");
  await shows(page, "Paris");
  assert.equal(await page.locator(".outcome").count(), 0);

  await page.getByRole("button", { name: "Regenerate" }).first().click();
  await press(page, "Send it again");
  await prompts(page, "France?");
  await shows(page);
});

test("a fork opens with the history up to its turn, and an id that is taken is refused", async (t) => {
  await service.publish("trunk", exchange("a", "One?", "One"), exchange("b", "Two?", "Two"));
  const page = await inspect(t, "trunk");
  await shows(page, "One", "Two");
  await page.getByRole("button", { name: "Fork from here" }).first().click();
  await page.keyboard.type("branch\n");
  await page.getByRole("heading", { name: "branch" }).waitFor();
  await shows(page, "One");
  await choose(page, "Fork…");
  await page.keyboard.type("trunk\n");
  await page.getByText("The fork was refused").waitFor();
  await page.locator(".session-facts").getByRole("link", { name: "trunk" }).click();
  await shows(page, "One", "Two");

  // The first turn's id now names another turn, so it can no longer be forked by that id.
  await service.publish("trunk", exchange("a", "Three?", "Three").map((event) => ({ ...event, epoch: 2 })));
  await reads(page.locator(".ending:has(.row-actions[hidden]) + .prompt .text"), ["Two?"]);
});

test("a session is renamed, pinned, archived and deleted", async (t) => {
  await service.publish("tidy.old", message("m", "Hi"));
  await service.publish("tidy.new", message("m", "Hi"));
  const page = await inspect(t, "tidy.old");
  await page.getByRole("searchbox").fill("tidy.");
  await choose(page, "Rename…");
  await page.keyboard.type("<b>Plans</b>\n");
  await page.getByRole("heading", { name: "<b>Plans</b>" }).waitFor();
  await lists(page, "tidy.new", "<b>Plans</b>");
  await choose(page, "Pin");
  await lists(page, "<b>Plans</b>", "tidy.new");
  await page.getByRole("img", { name: "pinned" }).waitFor();
  await choose(page, "Archive");
  await page.getByRole("radiogroup").getByText("Archived").click();
  await lists(page, "<b>Plans</b>");
  await page.getByText("Pinned · Archived").waitFor();
  await choose(page, "Unarchive");
  await lists(page);
  await choose(page, "Unpin");
  await eventually(async () => !(await stateOf("tidy.old")).session.pinned);

  await page.getByRole("radiogroup").getByText("All").click();
  await choose(page, "Delete…");
  await press(page, "Cancel");
  await lists(page, "tidy.new", "<b>Plans</b>");
  await choose(page, "Delete…");
  await press(page, "Delete");
  await page.getByText("This session was deleted").waitFor();
  await lists(page, "tidy.new");
});

test("a custom part shows its data, changes in place, and loads data that is large", async (t) => {
  const custom = (payload) => ({ type: "custom.updated", payload: { name: "weather", id: "oslo", ...payload } });
  await service.publish("custom", custom({ data: { sky: "<i>clear</i>" } }));
  const page = await inspect(t, "custom");
  await reads(page.locator(".custom :is(h3, dt, dd)"), ["weather", "sky", "<i>clear</i>"]);
  await service.publish("custom", custom({ patch: [{ op: "replace", path: "/sky", value: "rain" }] }));
  await reads(page.locator(".custom dd"), ["rain"]);
  await service.publish("custom", custom({ data: { sky: "x".repeat(9000) } }));
  await press(page, "Load the whole weather");
  await reads(page.locator(".custom dd"), ["x".repeat(9000)]);
});

test("the Workers page shows projections, and why a session has stopped in one", async (t) => {
  const status = await (await fetch(`${service.url}/v1/status`)).json();
  const healthy = { name: "billing", version: 2, bytes: 2048, caughtUp: true, errors: {}, workers: status.workers, unowned: [], lag: { messages: 0 } };
  const failing = { ...healthy, name: "mail", caughtUp: false, errors: { s1: "no such address" }, lag: { messages: 3, seconds: 9 } };
  const page = await (await profile(t)).newPage();
  await page.route("**/v1/status", (route) => route.fulfill({ json: { ...status, projections: [healthy, failing] } }));
  await page.goto(`${service.url}/#/workers`);
  await reads(page.locator("section", { hasText: "Projections" }).locator("td"),
    ["billingVersion 2", "Caught up", "1", "None", "2.0 KiB", "mailVersion 2", "Failing", "1", "3 messages · 9.0 s", "2.0 KiB"]);
  await page.getByText("s1: no such address").waitFor();
});

test("a change is offered only to a token that has the right for it", async (t) => {
  const { guarded, mint } = await withAuthentication();
  await guarded.publish("rights.one", exchange("a", "One?", "One"));
  const page = await open(await profile(t), inspectorUrl(guarded, "rights.one"));
  const offered = () => page.getByRole("button", { name: /^(New session|More actions|Edit|Regenerate|Fork from here|Attach files)$/ }).count();
  await give(page, await mint("--prefix", "rights", "--rights", "read"));
  await shows(page, "One");
  await page.getByRole("button", { name: "Mark as unread" }).waitFor();
  assert.equal(await offered(), 0);

  await press(page, "Access token");
  await give(page, await mint("--prefix", "rights", "--rights", "read,answer"));
  await eventually(async () => (await offered()) === 6);
  await press(page, "More actions");
  await reads(page.locator(".menu button"), ["Rename…", "Pin", "Archive", "Fork…"]);
  await press(page, "New session");
  assert.match(await page.getByLabel("Session id").inputValue(), /^rights\.chat-\w+$/);
});
