import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { delta, message, turns } from "./events.js";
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

async function site() {
  const server = createServer((request, response) => {
    const script = request.url === "/app.js";
    response.setHeader("Content-Type", `${script ? "text/javascript" : "text/html"}; charset=utf-8`);
    response.end(script ? bundle.text : '<script src="app.js"></script>');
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
