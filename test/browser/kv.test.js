import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { approval, delta, message, prompt, turns } from "./events.js";
import { eventually, freeAddress, open, profile, random, serve } from "./harness.js";

// An application of a UI author's: the stock NATS client and ours, bundled.
const { outputFiles: [bundle] } = await build({
  bundle: true,
  write: false,
  stdin: {
    resolveDir: fileURLToPath(new URL(".", import.meta.url)),
    contents: `
      import { wsconnect } from "@nats-io/nats-core";
      import { Kvm } from "@nats-io/kv";
      import * as agentfold from "../../js/src/index.js";
      Object.assign(globalThis, agentfold, {
        async openBucket(url) {
          globalThis.kv = await new Kvm(await wsconnect({ servers: url, reconnectTimeWait: 100, maxReconnectAttempts: -1 })).open("agent_snapshots");
        },
      });`,
  },
});

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const { outputFiles: [chat] } = await build({
  bundle: true, write: false, format: "esm", entryPoints: [here("../../examples/kvchat/chat.js")], nodePaths: [here("../node_modules")],
});
const files = { "/app.js": bundle.text, "/kvchat/chat.js": chat.text, "/kvchat/": readFileSync(here("../../examples/kvchat/index.html")) };

async function site() {
  const server = createServer((request, response) => {
    const [path] = request.url.split("?");
    const script = path.endsWith(".js");
    response.setHeader("Content-Type", `${script ? "text/javascript" : "text/html"}; charset=utf-8`);
    response.end(files[path] ?? '<script src="app.js"></script>');
  }).listen(0, "127.0.0.1");
  after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

const [named, unnamed, websocket] = [await site(), await site(), freeAddress()];
const service = await serve({ NATS_WS_LISTEN: websocket, NATS_WS_ORIGINS: named });

async function application(t, origin) {
  const page = await open(await profile(t), origin);
  await page.evaluate((url) => globalThis.openBucket(url), `ws://${websocket}`);
  return page;
}

const read = async (page, id, options) =>
  JSON.parse(await page.evaluate(async ([id, options]) => JSON.stringify((await globalThis.readSnapshot(globalThis.kv, id, options)) ?? null), [id, options]));

test("a long session read from KV is the snapshot", async (t) => {
  const page = await application(t, named);
  await service.publish("long", turns(0, 200, random(2)));
  await service.publish("long", message("huge", "日本語🙂".repeat(60_000)));
  await service.publish("long", turns(200, 203, random(3)));
  const expected = await service.snapshot("long");
  const head = await read(page, "long", { headOnly: true });
  assert.ok(!head.complete && head.pages.some((ref) => ref.level > 0));
  const { state, cursor, complete, pages } = await read(page, "long");
  assert.deepEqual({ state, cursor, complete, pages }, { state: expected.state, cursor: expected.cursor, complete: true, pages: undefined });
  assert.equal(await read(page, "nobody"), null);
});

const chatPage = async (t, id) => open(await profile(t), `${named}/kvchat/?session=${id}&nats=ws://${websocket}`);
const shown = (page, selector) => page.locator(selector).allTextContents();
const recording = here("../../../shared/recordings/claude/bb-eyedropper-preview-bugfix.jsonl");

test("the example chat page draws a long recording from its head", { skip: !process.env.CI && !existsSync(recording) }, async (t) => {
  await service.run(["publish", "--format", "claude", "recorded", recording]);
  const { state } = await service.snapshot("recorded");
  const page = await chatPage(t, "recorded");
  const reply = state.messages.findLast((part) => part.type === "text" && part.role === "assistant" && !part.subagentId);
  await eventually(async () => assert.equal((await shown(page, ".assistant")).at(-1), reply.text));
  const tools = await shown(page, ".tool summary");
  assert.ok(tools.length > 5, `only ${tools.length} calls are shown`);
  assert.deepEqual(tools, state.tools.filter((tool) => !tool.subagentId).slice(-tools.length).map((tool) => `${tool.name}: ${tool.status}`));
  assert.deepEqual(await shown(page, "#status"), ["completed"]);
});

test("the example chat page follows a live stream in a long session", async (t) => {
  await service.publish("streamed", turns(0, 6, random(6)), turns(7, 13, random(6)));
  const page = await chatPage(t, "streamed");
  await service.publish("streamed", prompt("live", "Tell me <b>more</b>"));
  let text = "";
  for (const piece of ["Once ", "upon a time 🙂", " and on".repeat(3000), " The end."]) {
    await service.publish("streamed", delta("live", piece));
    text += piece;
    await eventually(async () => assert.ok((await shown(page, ".assistant")).at(-1)?.endsWith(text.slice(-8000))));
    assert.equal((await shown(page, ".user")).at(-1), "Tell me <b>more</b>");
  }
  assert.match((await shown(page, ".assistant")).at(-1), /^…/);
  await service.publish("streamed", approval("deploy", "call", { command: "make deploy" }));
  await eventually(async () => assert.deepEqual(await shown(page, ".action"), ["Waiting for an answer: Bash"]));
  assert.equal((await shown(page, ".tool summary")).at(-1), "Bash: waiting");
  await service.publish("streamed", { type: "tool.result", toolCallId: "call" }, { type: "turn.completed" });
  await eventually(async () => assert.equal((await shown(page, ".assistant")).at(-1), text));
  assert.deepEqual(await shown(page, ".action"), []);
  assert.ok((await shown(page, ".user")).length > 1);
});

test("every session id finds its key", async (t) => {
  const page = await application(t, named);
  for (const id of ["acme.a b:1", ".a...b.", "日本/語=", "*.>", "a_b-c"]) {
    await service.publish(id, message("m", id));
    await service.snapshot(id);
    assert.equal((await read(page, id)).state.messages[0].text, id);
  }
});

test("a watch follows the session through new pages, a rebuild and a server restart, and ends when aborted", async (t) => {
  const page = await application(t, named);
  const watching = page.evaluate(async () => {
    globalThis.stopping = new AbortController();
    for await (globalThis.latest of globalThis.watchSnapshot(globalThis.kv, "watched", { signal: globalThis.stopping.signal }));
  });
  const agrees = async () => {
    const { state, cursor } = await service.snapshot("watched");
    await eventually(async () => assert.equal(await page.evaluate(() => globalThis.latest?.cursor), cursor));
    assert.deepEqual(JSON.parse(await page.evaluate(() => JSON.stringify(globalThis.latest.state))), state);
  };
  const pick = random(4);
  await service.publish("watched", delta("first", "Hello"));
  await agrees();
  for (let n = 0; n < 60; n += 5) await service.publish("watched", turns(n, n + 5, pick));
  await agrees();
  await service.run(["rebuild", "watched"]);
  await agrees();
  await service.kill();
  await service.start();
  await service.publish("watched", turns(60, 61, pick));
  await agrees();
  await page.evaluate(() => globalThis.stopping.abort());
  await watching;
});

test("a page from an origin that is not named cannot connect", async (t) => {
  const page = await open(await profile(t), unnamed);
  const refusal = page.waitForEvent("console", (said) => /WebSocket.*403/.test(said.text()));
  await assert.rejects(page.evaluate((url) => globalThis.openBucket(url), `ws://${websocket}`));
  await refusal;
});
