// Text is shown as it was meant, as text, and stays where it is being read.
import assert from "node:assert/strict";
import { test } from "node:test";
import { delta, message, prompt, subagent, times, tool } from "../events.js";
import { eventually } from "../harness.js";
import { frames, goTo, inspect, inView, press, replies, service, shows } from "./page.js";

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
  await eventually(async () => assert.deepEqual(await replies(page), [`${html} click Image: picture ${html}`]));
  for (const tab of ["Transcript", "Timeline", "Waterfall", "Team", "Diagnostics"]) {
    await goTo(page, tab);
    await page.getByRole("link", { name: tab, exact: true }).and(page.locator("[aria-current]")).waitFor();
    await page.locator(".session-body").getByText(html).locator("visible=true").first().waitFor();
    assert.equal(await page.locator("main img, body script, body b, .session-body a:not([href^='#/']), .session-list img").count(), 0, tab);
  }
  assert.equal(await page.title(), `(1) ${html} · agentfold`);
  const policy = (await fetch(service.url)).headers.get("Content-Security-Policy");
  assert.match(policy, /default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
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


test("a very long reply is formatted to its end", async (t) => {
  await service.publish("essay.long", message("m", times(1500, (i) => `## Part ${i}\n\nSome **bold** words, and more.\n\n`).join("")));
  const page = await inspect(t, "essay.long");
  await inView(page.getByRole("heading", { name: "Part 1499" }));
  assert.equal(await page.locator(".reply strong").count(), 1500);
});

test("an open card in a busy subagent stays, and so does a selection in streaming text", async (t) => {
  const steps = (from, n) => times(n, (i) => tool(`c${from + i}`, "Read", { path: `file${from + i}.go` }, `text ${from + i}.`, { subagentId: "s" }));
  await service.publish("stay", prompt("t", "Go"), delta("m", "Keep **these** words"), subagent("s", "Busy"), steps(0, 45));
  const page = await inspect(t, "stay");
  await page.getByText("file40.go").click();
  const output = page.getByText("text 40.");
  await output.waitFor();
  await frames(page);
  const before = await output.boundingBox();
  await service.publish("stay", steps(45, 250));
  await page.getByText("295 steps").waitFor();
  await frames(page);
  assert.deepEqual(await output.boundingBox(), before);

  await page.locator(".reply p").evaluate((p) => getSelection().setBaseAndExtent(p.firstChild, 2, p.lastChild, 4));
  await service.publish("stay", delta("m", " and"), delta("m", " *more*"));
  await shows(page, "Keep these words and more");
  assert.equal(await page.evaluate(() => String(getSelection())), "ep these wor");
});

test("a tool's output has its terminal colours, and no escape codes", async (t) => {
  const output = "\x1b]0;title\x07\x1b[1;32mPASS\x1b[0m ok \x1b[38;5;31mdim\x1b[m\x1b[2K\n";
  await service.publish("colours", tool("c", "Bash", { command: "short" }, output), tool("d", "Bash", { command: "long" }, output.repeat(100)));
  const page = await inspect(t, "colours");
  for (const command of ["short", "long"]) await page.locator(".card-gist").getByText(command).click();
  await eventually(async () => (await page.locator(".value + .value .code").count()) === 2);
  const [short, long] = await page.locator(".value + .value .code").allTextContents();
  assert.equal(short, "PASS ok dim\n");
  assert.ok(long.startsWith(short.repeat(10)), long);
  assert.equal(await page.locator(".ansi-green.ansi-bold").first().textContent(), "PASS");
});
