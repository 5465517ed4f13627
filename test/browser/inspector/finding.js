// Every row can be found and linked to, and the reader keeps their place.
import assert from "node:assert/strict";
import { test } from "node:test";
import { at, delta, message, prompt, subagent, times, tool, turns } from "../events.js";
import { eventually, open, profile, random } from "../harness.js";
import { answerOf, focused, frames, goTo, inspect, inView, lists, phone, press, reads, recording, service } from "./page.js";

test("a session is found, and its question answered, by keyboard alone", async (t) => {
  const questions = [
    { question: "Which database?", options: [{ label: "Postgres" }, { label: "SQLite" }] },
    { question: "Which extras?", multiSelect: true, options: [{ label: "Backups" }] },
  ];
  await service.publish("keys.one", prompt("t", "Set up"), { type: "action.required", actionId: "q", payload: { actionType: "ask_user", input: { questions } } });
  const page = await open(await profile(t), service.url);
  const links = page.getByRole("navigation", { name: "Sessions" }).getByRole("link");
  await links.first().waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("keys.");
  await eventually(async () => (await links.count()) === 1 && (await links.textContent()).includes("keys.one"));
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  const first = page.getByRole("radio", { name: "Postgres" });
  await first.waitFor();
  await eventually(async () => {
    await page.keyboard.press("Tab");
    return first.evaluate((el) => el === document.activeElement);
  });
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("alert").getByText('"Which extras?" has no answer yet.').waitFor();
  for (const key of ["Space", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.type("Metrics\n");
  assert.deepEqual((await answerOf("keys.one")).value, { "Which database?": "SQLite", "Which extras?": ["Backups", "Metrics"] });

  await page.getByRole("textbox", { name: "Prompt" }).and(page.locator(":focus")).waitFor();
  await page.keyboard.type("Thanks\n");
  await page.locator(".prompt").getByText("Thanks").waitFor();
  await press(page, "Stop the turn");
  await eventually(async () => (await service.snapshot("keys.one")).state.timeline.at(-1).type === "cancel.requested");
});


test("a session is found by words of its title or by its id, and Enter opens the one that was typed", async (t) => {
  await service.publish("find.me", { type: "session.updated", payload: { title: "Fix the double charge" } });
  await service.publish("find.me.too", message("m", "Newer"));
  const page = await open(await profile(t), service.url);
  const search = page.getByRole("searchbox");
  await search.fill("charge FIX");
  await lists(page, "Fix the double charge");
  await search.fill("Find.Me.Too ");
  await lists(page, "find.me.too");
  await search.fill("find.me");
  await search.press("Enter");
  await page.getByRole("heading", { name: "Fix the double charge" }).waitFor();
  await page.getByRole("link", { name: /find.me.too/ }).getByLabel("unread").waitFor();
});

test("the views link to each other by a row's address, which opens anywhere and shows the raw event", async (t) => {
  await service.publish("linked", prompt("t", "Look"), subagent("s", "Survey"),
    times(60, (i) => tool(`c${i}`, "Read", { path: `file${i}.go` }, "ok", { subagentId: "s" })),
    { type: "subagent.completed", subagentId: "s" }, times(300, (i) => message(`m${i}`, `Later ${i}`)));
  await service.snapshot("linked");
  const page = await inspect(t, "linked", "timeline");
  await page.getByLabel("Filter the timeline").fill("result file3.go");
  await page.locator(".entry").click();
  const details = page.getByRole("complementary", { name: "Selected row" });
  await details.getByText('"type": "tool.result"').waitFor();
  await press(page, "Previous");
  await details.getByText('"path": "file3.go"').waitFor();
  await goTo(page, "Show in waterfall");
  await inView(page.getByRole("treeitem", { selected: true, name: /file3\.go/ }));
  await goTo(page, "Show in transcript");
  await inView(page.locator(".tool[aria-current]", { hasText: "file3.go" }));

  const other = await open(await profile(t), page.url());
  await inView(other.locator(".tool[aria-current]", { hasText: "file3.go" }));
  await goTo(other, "Team");
  await goTo(other, "Survey");
  await inView(other.locator(".subagent[aria-current]"));
});

test("a search finds text in pages that are not loaded, and leads to it", async (t) => {
  await service.publish("haystack", message("n", "The <b>Needle</b> is here"), times(2000, (i) => message(`m${i}`, `Hay ${i}`)));
  await service.snapshot("haystack");
  const page = await inspect(t, "haystack");
  await goTo(page, "Search this session");
  await focused(page.getByLabel("Text to find"));
  await page.keyboard.type("<b>needle");
  await reads(page.locator(".matches mark"), ["<b>Needle"]);
  await page.locator(".matches a").click();
  await inView(page.locator(".reply[aria-current]", { hasText: "is here" }));
  await page.goBack();
  await reads(page.locator(".matches mark"), ["<b>Needle"]);
});

test("the timeline says who did what, how it failed and how long it took, and filters on all of it", async (t) => {
  await service.publish("lines", prompt("t", "Tidy up"), subagent("s", "Cleaner"),
    at(1, { type: "tool.started", subagentId: "s", toolCallId: "c", payload: { name: "Bash", input: { command: "make clean" } } }),
    at(3.5, { type: "tool.failed", subagentId: "s", toolCallId: "c", payload: { error: "No rule" } }), delta("m", "It went"));
  const page = await inspect(t, "lines", "timeline");
  await page.locator(".entry", { hasText: /tool\.failed.*Cleaner.*Bash make clean · No rule.*2\.5 s/ }).waitFor();
  for (const [text, ...types] of [["no rule", "tool.failed"], ["make clean", "tool.started", "tool.failed"], ["User", "turn.submitted"], ["went wrong"]]) {
    await page.getByLabel("Filter the timeline").fill(text);
    await reads(page.locator(".entry code"), types);
  }
  await service.publish("lines", delta("m", " wrong"));
  await reads(page.locator(".entry code"), ["model.delta"]);
});

test("a subagent's card has its report as Markdown, and its title fits a phone", async (t) => {
  if (!(await recording(t, "bb-code-review-subagents"))) return;
  const page = await inspect(t, "bb-code-review-subagents", "team", phone);
  await goTo(page, "Review correctness + plan adherence");
  await press(page, "Close the details");
  const title = page.locator(".card-title", { hasText: "Review correctness" });
  assert.ok(await title.evaluate((el) => el.scrollWidth <= el.clientWidth));
  await title.click();
  await page.locator(".subagent-report").getByRole("heading", { name: "Plan Adherence" }).waitFor();
  await eventually(async () => (await page.locator(".subagent-report").first().textContent()).length > 3000);
});

test("a click in the waterfall lands while the session works, and many children come into view", async (t) => {
  await service.publish("busy", prompt("t", "Go"), times(18, (i) => tool(`r${i}`, "Read", {}, "")), subagent("s", "Wide"),
    times(102, (i) => tool(`c${i}`, "Grep", { pattern: `p${i}.` }, "", { subagentId: "s" })), { type: "subagent.completed", subagentId: "s" });
  const page = await inspect(t, "busy", "waterfall");
  await page.getByRole("treeitem", { name: /Wide/ }).hover();
  await page.mouse.down();
  await service.publish("busy", tool("new", "Write", {}, ""));
  await page.getByRole("treeitem", { name: /Write/ }).waitFor();
  await page.mouse.up();
  await inView(page.getByRole("treeitem", { name: /Wide/, selected: true }));
  await inView(page.getByRole("treeitem", { name: /p9\./ }));

  // A link to a row wins over the place where the view was left.
  await goTo(page, "Timeline");
  await page.locator(".entry", { hasText: "p99." }).first().click();
  await goTo(page, "Show in waterfall");
  await inView(page.getByRole("treeitem", { name: /p99\./, selected: true }));
});

test("the focus survives a removed row and a closed pane, and the tabs are near", async (t) => {
  for (let i = 0; i < 20; i++) await service.publish(`focus.${i}`, prompt("t", "Go"));
  const page = await open(await profile(t), service.url);
  await page.getByRole("searchbox").fill("focus.");
  await page.getByText("Unread", { exact: true }).click();
  await eventually(async () => (await page.locator(".session-name").count()) === 20);
  await page.locator(".session-list a").first().press("Enter");
  await eventually(async () => (await page.locator(".session-name").count()) === 19);
  await focused(page.locator(".session-list a").first());
  let presses = 0;
  for (; presses < 10 && (await page.evaluate(() => document.activeElement.textContent)) !== "Waterfall"; presses++) await page.keyboard.press("Tab");
  assert.ok(presses < 10);
  await page.keyboard.press("Enter");
  await page.getByRole("treeitem").press("Enter");
  await page.getByRole("button", { name: "Close the details" }).press("Enter");
  await focused(page.getByRole("treeitem"));
});

test("Back and a reload keep the scroll position, open cards and filters", async (t) => {
  await service.publish("place", times(300, (i) => tool(`c${i}`, "Read", { path: `file${i}.go` }, `text ${i}`)));
  await service.snapshot("place");
  const page = await inspect(t, "place", "timeline");
  await page.getByLabel("Filter the timeline").fill("file299");
  await page.getByText("Active", { exact: true }).click();
  await goTo(page, "Transcript");
  await page.getByText("file299.go").waitFor();
  const card = page.getByText("file200.go").first();
  await card.click();
  await page.getByText("text 200").waitFor();
  await frames(page);
  const { y } = await card.boundingBox();
  const kept = async () => {
    await page.getByText("text 200").waitFor();
    await eventually(async () => assert.ok(Math.abs((await card.boundingBox()).y - y) <= 2));
  };
  await goTo(page, "Workers");
  await page.goBack();
  await kept();
  await page.reload();
  await kept();
  await page.goBack();
  await reads(page.locator(".entry code"), ["tool.started", "tool.result"]);
  assert.ok(await page.getByLabel("Active").isChecked());
});
test("the other tabs and the workers' page show the state, also on a phone", async (t) => {
  await service.publish("tabs", turns(0, 7, random(1)).map((event) => ({ ...event, epoch: 1 })),
    { type: "turn.started", turnId: "last", epoch: 2 }, { type: "tool.started", toolCallId: "z", epoch: 2, payload: { name: "Deploy" } },
    { type: "model.delta", epoch: 1, payload: { delta: "from a zombie" } });
  const page = await inspect(t, "tabs", "", { ...phone, viewport: { width: 360, height: 700 } });
  const fits = async () => assert.deepEqual(await page.evaluate(() => [...document.querySelectorAll("html, body, .page, .feed-scroller, .tabs, .dock")]
    .filter((el) => el.scrollWidth > el.clientWidth).map((el) => el.className)), []);
  const sees = async (locator) => {
    await locator.first().waitFor();
    await fits();
  };
  await sees(page.getByText("Epoch 2 · a new runtime took over"));
  await goTo(page, "Timeline");
  await page.getByLabel("Filter the timeline").fill("handoff");
  await eventually(async () => assert.deepEqual(await page.locator(".entry code").allTextContents(), ["handoff.requested"]));
  await goTo(page, "Waterfall");
  await page.getByRole("treeitem", { level: 1 }).last().press("ArrowRight");
  await sees(page.getByRole("treeitem", { name: /running Deploy/, selected: true }));
  await goTo(page, "Team");
  await sees(page.getByRole("heading", { name: "Look into 0" }));
  await goTo(page, "Diagnostics");
  await sees(page.locator(".stat", { hasText: "Fenced" }).getByText("1", { exact: true }));
  await sees(page.getByText("Replaced", { exact: true }));
  await goTo(page, "All sessions");
  await goTo(page, "Workers");
  await sees(page.locator(".stat", { hasText: "Workers" }).getByText("1", { exact: true }));
  await page.route("**/v1/status", async (route) => route.fulfill({ json: { ...await (await route.fetch()).json(), setAside: ["tabs"] } }));
  await sees(page.locator(".callout", { hasText: "1 session set aside" }).getByRole("link", { name: "tabs" }));
});
