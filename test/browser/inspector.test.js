import assert from "node:assert/strict";
import { test } from "node:test";
import { approval, delta, message, prompt, turns } from "./events.js";
import { eventually, inspectorUrl, open, profile, random, serve } from "./harness.js";

const service = await serve();

const inspect = async (t, id, tab, options) => open(await profile(t, options), inspectorUrl(service, id, tab));
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const goTo = (page, name) => page.getByRole("link", { name, exact: true }).click();
const replies = (page) => page.locator(".reply .text").allTextContents();
const shows = (page, ...texts) => eventually(async () => assert.deepEqual(await replies(page), texts));
const answerOf = async (id, at = 0) => eventually(async () => (await service.snapshot(id)).state.actions[at].answer ?? false);

test("a reload in mid-sentence and a gateway restart lose and repeat nothing", async (t) => {
  const gateway = await service.gateway();
  const page = await open(await profile(t), inspectorUrl(gateway, "story"));
  await page.getByText("No messages yet").waitFor();
  await service.publish("story", prompt("t", "Tell me"));

  // The words keep coming through all that follows.
  let told = "";
  let telling = true;
  const teller = (async () => {
    for (let n = 0; telling; n++) {
      await service.publish("story", delta("m", `é${n},`));
      told += `é${n},`;
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
  })();
  t.after(() => (telling = false));
  const catchesUp = async () => {
    const wanted = told.length + 10;
    const shown = await eventually(async () => {
      const [text = ""] = await replies(page);
      return text.length >= wanted && text;
    });
    await eventually(() => told.length >= shown.length);
    assert.equal(shown, told.slice(0, shown.length));
  };
  await catchesUp();
  await page.reload();
  await catchesUp();
  await gateway.kill();
  await page.getByText("The connection is lost").waitFor();
  await gateway.start();
  await catchesUp();
  await page.getByText("The connection is lost").waitFor({ state: "hidden" });
  telling = false;
  await teller;
  await shows(page, told);
});

test("a hidden tab holds no stream and catches up, and a deletion empties the page", async (t) => {
  await service.publish("hidden", delta("m", "One"));
  const page = await (await profile(t)).newPage();
  const streams = new Set();
  page.on("request", (request) => request.headers().accept === "text/event-stream" && streams.add(request));
  for (const end of ["requestfailed", "requestfinished"]) page.on(end, (request) => streams.delete(request));
  const hide = (value) => page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);
  await page.goto(inspectorUrl(service, "hidden"));
  await shows(page, "One");
  await eventually(() => streams.size === 2);
  await hide(true);
  await eventually(() => streams.size === 0);
  await service.publish("hidden", delta("m", " two"));
  await hide(false);
  await shows(page, "One two");

  await service.run(["delete", "--yes", "hidden"]);
  await page.getByText("This session was deleted.").waitFor();
  await shows(page);
});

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
    await tab.getByText("Allowed").waitFor();
    assert.equal(await tab.getByRole("button", { name: "Allow" }).count(), 0);
  }
  const { decision, text } = await answerOf("shared");
  assert.deepEqual([decision, text], ["allow", "Go ahead"]);
});

test("a second click does not approve the request that takes the first one's place", async (t) => {
  await service.publish("queue", prompt("t", "Go"), approval("a", "c", { command: "first" }));
  const page = await inspect(t, "queue");
  await page.clock.install();
  const allow = page.getByRole("button", { name: "Allow" });
  const place = await allow.boundingBox();
  await service.publish("queue", approval("b", "d", { command: "second" }));
  await eventually(async () => (await allow.count()) === 2);
  assert.deepEqual(await allow.first().boundingBox(), place);

  await page.clock.pauseAt(Date.now() + 20_000);
  await page.mouse.click(place.x + 5, place.y + 5);
  await eventually(async () => (await allow.count()) === 1);
  await page.mouse.click(place.x + 5, place.y + 5);
  await page.clock.resume();
  await press(page, "Deny");
  assert.equal((await answerOf("queue", 1)).decision, "deny");
});

test("HTML in an event is shown, not run", async (t) => {
  const html = '<img src=x onerror="document.title=1"><script>document.title=1</script>';
  const id = "<b>bold</b>";
  await service.publish(id,
    { type: "session.updated", payload: { title: html, model: html } },
    prompt("t", html),
    { type: "reasoning.delta", payload: { delta: html } },
    message("m", `${html} [click](javascript:alert(1)) ![picture](/healthz) **${html}**`),
    { type: "tool.started", toolCallId: "s", payload: { name: html, input: { [html]: html } } },
    { type: "subagent.started", subagentId: html, toolCallId: "s", payload: { description: html, role: html } },
    { type: "artifact.changed", artifactId: "a", payload: { title: html, preview: html } },
    { type: "runtime.warning", title: html, payload: { message: html } },
    { type: "action.required", actionId: "q", payload: { actionType: "ask_user", prompt: html, options: [html] } });
  const page = await inspect(t, id);
  await eventually(async () => assert.deepEqual(await replies(page), [`${html} [click](javascript:alert(1)) ![picture](/healthz) ${html}`]));
  for (const tab of ["Transcript", "Timeline", "Graph", "Team", "Diagnostics"]) {
    await goTo(page, tab);
    await page.getByRole("link", { name: tab, exact: true }).and(page.locator("[aria-current]")).waitFor();
    await page.locator(".session-body").getByText(html).locator("visible=true").first().waitFor();
    assert.equal(await page.locator("main img, body script, body b, .session-body a, .session-list img").count(), 0, tab);
  }
  assert.equal(await page.title(), `(1) ${html} · agentfold`);
  const policy = (await fetch(service.url)).headers.get("Content-Security-Policy");
  assert.match(policy, /default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
});

test("Markdown comes out the same whether it streams or arrives whole", async (t) => {
  const page = await inspect(t, "empty");
  const source = "# Title\n\nSome **bold `code`**, *this* and snake_case_name, [a link](https://example.com/a).\n\n" +
    "1. One\n   - nested\n\n2. Two\n\n```go\nif a < b {\n\n}\n```\n> quoted\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n---\nThe end";
  const [whole, streamed] = await page.evaluate(async (text) => {
    const { Markdown } = await import("/assets/gateway/inspector/markdown.js");
    const views = [new Markdown(), new Markdown()];
    views[0].update(text);
    for (let i = 0; i <= text.length; i++) views[1].update(text.slice(0, i));
    return views.map((view) => view.el.innerHTML.replace(/ (title|target|rel|tabindex|class|start)="[^"]*"/g, ""));
  }, source);
  assert.equal(streamed, whole);
  assert.equal(whole, "<h3>Title</h3><p>Some <strong>bold <code>code</code></strong>, <em>this</em> and snake_case_name, " +
    '<a href="https://example.com/a">a link</a>.</p><ol><li><p>One</p><ul><li><p>nested</p></li></ul></li><li><p>Two</p></li></ol>' +
    "<pre><code>if a &lt; b {\n\n}</code></pre><blockquote><p>quoted</p></blockquote><div><table><thead><tr><th>a</th><th>b</th></tr></thead>" +
    "<tbody><tr><td>1</td><td>2</td></tr></tbody></table></div><hr><p>The end</p>");
});

test("a tool's card loads its whole output, and a subagent holds its own work", async (t) => {
  await service.publish("cards", prompt("t", "Look"),
    { type: "tool.started", toolCallId: "read", payload: { name: "Read", input: { path: "big.txt" } } },
    { type: "tool.result", toolCallId: "read", payload: { output: `${"line\n".repeat(2000)}the last line` } },
    { type: "tool.started", toolCallId: "outer", payload: { name: "Agent" } },
    { type: "subagent.started", subagentId: "outer", toolCallId: "outer", payload: { description: "Outer" } },
    { type: "tool.started", subagentId: "outer", toolCallId: "inner", payload: { name: "Agent" } },
    { type: "subagent.started", subagentId: "inner", toolCallId: "inner", payload: { description: "Inner" } },
    delta("deep", "From the inside", { subagentId: "inner" }),
    delta("gone", "A failed attempt"));
  const page = await inspect(t, "cards");
  await page.locator(".subagent .subagent").getByText("From the inside").waitFor();
  await page.getByText("A failed attempt").waitFor();
  await service.publish("cards", { type: "message.retracted", payload: { messageId: "gone" } });
  await shows(page, "From the inside");

  await page.getByText("big.txt").click();
  await press(page, "Load the whole output");
  await page.getByText("the last line").waitFor();
});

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
  for (const key of ["Tab", "Tab", "Space", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.type("Metrics\n");
  assert.deepEqual((await answerOf("keys.one")).value, { "Which database?": "SQLite", "Which extras?": ["Backups", "Metrics"] });

  await page.getByLabel("Prompt").and(page.locator(":focus")).waitFor();
  await page.keyboard.type("Thanks\n");
  await page.locator(".prompt").getByText("Thanks").waitFor();
  await press(page, "Stop the turn");
  await eventually(async () => (await service.snapshot("keys.one")).state.timeline.at(-1).type === "cancel.requested");
});

test("a request with a schema gets a form for it", async (t) => {
  const properties = { city: { type: "string" }, nights: { type: "integer" }, pets: { type: "boolean" }, room: { enum: ["single", "double"] } };
  await service.publish("schema", { type: "action.required", actionId: "q", payload: { prompt: "Where to?", responseSchema: { type: "object", properties } } });
  const page = await inspect(t, "schema");
  await page.getByLabel("nights").fill("3");
  await page.getByLabel("room").selectOption("double");
  await press(page, "Send answer");
  assert.deepEqual((await answerOf("schema")).value, { nights: 3, pets: false, room: "double" });
});

test("the list filters, and opening a session reads it", async (t) => {
  await service.publish("inbox.quiet", message("m", "Done"));
  await service.publish("inbox.asking", approval("a", "c", {}));
  const page = await open(await profile(t), service.url);
  const lists = (...ids) => eventually(async () => assert.deepEqual(await page.locator(".session-name").allTextContents(), ids));
  await page.getByRole("searchbox").fill("inbox.");
  await lists("inbox.asking", "inbox.quiet");
  await page.getByText("Needs me").click();
  await lists("inbox.asking");
  await page.getByText("Unread", { exact: true }).click();
  await page.getByRole("link", { name: /inbox.quiet/ }).click();
  await lists("inbox.asking");
  await press(page, "Mark as unread");
  await lists("inbox.asking", "inbox.quiet");
});

test("the other tabs and the workers' page show the state, also on a phone", async (t) => {
  await service.publish("tabs", turns(0, 7, random(1)).map((event) => ({ ...event, epoch: 1 })),
    { type: "turn.started", turnId: "last", epoch: 2 }, { type: "tool.started", toolCallId: "z", epoch: 2, payload: { name: "Deploy" } },
    { type: "model.delta", epoch: 1, payload: { delta: "from a zombie" } });
  const page = await inspect(t, "tabs", "", { viewport: { width: 360, height: 700 }, isMobile: true, hasTouch: true });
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
  await goTo(page, "Graph");
  await page.getByRole("treeitem", { selected: true }).press("ArrowRight");
  await sees(page.getByRole("treeitem", { name: "Deploy tool · running", selected: true }));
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

test("a gateway with authentication asks for a token, and the page obeys its scope", async (t) => {
  const guarded = await serve({ AUTH_SECRET: "s".repeat(32) });
  const mint = async (...args) => (await guarded.run(["token", ...args])).trim();
  guarded.token = await mint("--all", "--rights", "publish");
  for (const id of ["acme.one", "other.one"]) await guarded.publish(id, message("m", `Inside ${id}`), approval("a", "c", {}));
  const page = await open(await profile(t), inspectorUrl(guarded, "acme.one"));
  const give = async (token) => {
    await page.getByRole("dialog").getByLabel("Token", { exact: true }).fill(token);
    await press(page, "Use token");
  };
  await give("not.a.token");
  await page.getByRole("dialog").getByRole("alert").getByText(/token/i).waitFor();
  await give(await mint("--prefix", "acme.", "--rights", "read"));
  await shows(page, "Inside acme.one");
  await page.getByText("can read this session, but not answer").waitFor();
  await eventually(async () => assert.deepEqual(await page.locator(".session-name").allTextContents(), ["acme.one"]));
  await page.goto(inspectorUrl(guarded, "other.one"));
  await page.getByText("The token is not for this session").waitFor();
});
