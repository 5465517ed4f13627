import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { connect, GatewayError } from "../../js/src/index.js";
import { approval, delta, prompt, turns } from "./events.js";
import { eventually, open, profile, random, serve } from "./harness.js";

const service = await serve();

/** Opens a session with the client in Chromium, as `session`. With a seed, each stream is cut after a random byte. */
async function follow(t, id, { seed = 0, background = false } = {}) {
  const page = await open(await profile(t), `${service.url}/healthz`);
  await page.evaluate(async ({ id, seed, background }) => {
    const { connect } = await import("/assets/js/src/index.js");
    const pick = (below) => (seed = (seed * 48271) % 0x7fffffff) % below;
    Object.assign(globalThis, { cuts: 0, resets: 0, cutting: seed > 0 });
    const cutting = async (url, options) => {
      const response = await fetch(url, options);
      if (!globalThis.cutting || !url.pathname.endsWith("/stream")) return response;
      let left = pick(3) ? pick(40_000) : pick(400_000);
      const transform = (chunk, stream) => {
        // Small pieces split characters and lines as well.
        for (let at = 0, size; at < chunk.length; at += size) {
          size = Math.min(1 + pick(2000), left);
          stream.enqueue(chunk.subarray(at, at + size));
          if ((left -= Math.min(size, chunk.length - at)) > 0) continue;
          globalThis.cuts++;
          return stream.terminate();
        }
      };
      return new Response(response.body.pipeThrough(new TransformStream({ transform })), response);
    };
    globalThis.session = connect({ fetch: cutting }).session(id, { background });
    globalThis.session.subscribe(({ reset }) => (globalThis.resets += reset));
    await globalThis.session.ready();
  }, { id, seed, background });
  return page;
}

async function assertAgrees(page, id) {
  const { state } = await service.snapshot(id);
  await eventually(async () => assert.deepEqual(await page.evaluate(() => globalThis.session.hydration), state.hydration));
  await page.evaluate(() => globalThis.session.loadAll());
  assert.deepEqual(JSON.parse(await page.evaluate(() => JSON.stringify(globalThis.session.state))), state);
}

/** Follows a session in this process. */
function local(t, id, options = {}) {
  const session = connect({ url: service.url, ...options }).session(id);
  t.after(() => session.close());
  return session;
}

test("a rewind leaves every list, for a viewer that is there, one that resumes and one that comes later", async (t) => {
  const pick = random(5);
  await service.publish("rewound", turns(0, 30, pick));
  const [live, paused] = [local(t, "rewound"), local(t, "rewound")];
  await Promise.all([live.loadAll(), paused.ready()]);
  paused.pause();
  let shown = [];
  live.subscribe(({ reset, rows }) => reset && (shown = rows.tools));
  await service.publish("rewound", { type: "history.rewound", payload: { fromTurnId: "t9" } });
  const { state } = await service.snapshot("rewound");
  assert.equal(state.messages.findLast((part) => part.role === "user").text, "Prompt 8");
  paused.resume();
  for (const session of [live, paused, local(t, "rewound")]) {
    await eventually(() => assert.deepEqual(session.hydration, state.hydration));
    await session.loadAll();
    assert.deepEqual(session.state, state);
  }
  assert.deepEqual(shown, state.tools);
});

test("a viewer that is cut anywhere ends with the snapshot's state, and never starts over", async (t) => {
  const pick = random(7);
  await service.publish("cut", turns(0, 2, pick));
  const pages = await Promise.all([11, 12, 13].map((seed) => follow(t, "cut", { seed })));
  const fewestCuts = async () => Math.min(...(await Promise.all(pages.map((page) => page.evaluate(() => globalThis.cuts)))));
  for (let n = 2; n < 14 || (await fewestCuts()) < 4; n++) {
    const events = turns(n, n + 1, pick);
    while (events.length > 0) await service.publish("cut", events.splice(0, 1 + pick(4)));
  }
  for (const page of pages) {
    await page.evaluate(() => (globalThis.cutting = false));
    await assertAgrees(page, "cut");
    assert.equal(await page.evaluate(() => globalThis.resets), 1);
  }
});

test("older pages, loaded while the session goes on, make the whole state", async (t) => {
  const pick = random(8);
  const id = "long/one ü";
  await service.publish(id, turns(0, 300, pick));
  await service.snapshot(id);
  const page = await follow(t, id);
  assert.ok(await page.evaluate(() => globalThis.session.hasOlder && globalThis.session.state.tools.length < 100));
  for (let n = 300; n < 308; n++) {
    await Promise.all([service.publish(id, turns(n, n + 1, pick)), page.evaluate(() => globalThis.session.loadOlder())]);
  }
  await assertAgrees(page, id);
});

test("pages that a rebuild has removed are taken from the new snapshot", async (t) => {
  await service.publish("rebuilt", turns(0, 80, random(9)));
  await service.snapshot("rebuilt");
  const page = await follow(t, "rebuilt");
  await page.evaluate(() => globalThis.session.pause());
  await service.run(["rebuild", "rebuilt"]);
  await page.evaluate(() => {
    const loading = globalThis.session.loadAll();
    globalThis.session.resume();
    return loading;
  });
  await eventually(() => page.evaluate(() => globalThis.resets > 1));
  await assertAgrees(page, "rebuilt");
});

test("the background gets approvals and no text, and catches up on return", async (t) => {
  await service.publish("away", prompt("t", "Go"), delta("m", "Seen. "));
  await service.snapshot("away");
  const page = await follow(t, "away");
  await eventually(() => page.evaluate(() => globalThis.session.state.messages.length === 2));
  const switched = page.waitForResponse(/view=background/);
  await page.evaluate(() => globalThis.session.setBackground(true));
  await switched;
  await service.publish("away", delta("m", "Unseen."), approval("a", "c", { command: "ls" }));
  await eventually(() => page.evaluate(() => globalThis.session.state.readModel.pendingActions.length === 1));
  assert.equal(await page.evaluate(() => globalThis.session.state.messages[1].text), "Seen. ");
  await page.evaluate(() => globalThis.session.setBackground(false));
  await eventually(() => page.evaluate(() => globalThis.session.state.messages[1].text === "Seen. Unseen."));
  await assertAgrees(page, "away");
});

test("a session that is opened in the background is whole once it comes to the front", async (t) => {
  await service.publish("behind", turns(0, 3, random(3)));
  const page = await follow(t, "behind", { background: true });
  await service.publish("behind", turns(3, 5, random(4)));
  await page.evaluate(() => globalThis.session.setBackground(false));
  await eventually(() => page.evaluate(() => globalThis.session.state.messages.some((part) => part.text === "Prompt 4")));
  await assertAgrees(page, "behind");
});

test("a delta changes two rows, and leaves all else the same objects", async (t) => {
  const session = local(t, "same");
  await service.publish("same", turns(0, 2, random(1)), prompt("t", "Go"), delta("m", "One"));
  await eventually(() => session.state.messages.at(-1)?.text === "One");
  const before = session.state;
  const copy = structuredClone(before);
  assert.equal(session.state, before);

  const changes = [];
  session.subscribe((change) => changes.push(change));
  await service.publish("same", delta("m", " two"));
  await eventually(() => session.state.messages.at(-1).text === "One two");
  assert.deepEqual(before, copy);
  assert.deepEqual(changes.map(({ reset, rows }) => [reset, rows.messages.length, Object.keys(rows)]), [[false, 1, ["messages", "timeline"]]]);
  for (const key of ["tools", "graph", "teamWorkbench", "readModel", "session"]) assert.equal(session.state[key], before[key], key);
  assert.equal(session.state.messages[0], before.messages[0]);
});

test("answers, prompts, cancels and refs reach the session, and a second answer learns of the first", async (t) => {
  const session = local(t, "talk");
  const output = "ü".repeat(5000);
  await service.publish("talk", prompt("t", "Go"), { type: "tool.started", toolCallId: "big", payload: { name: "Read" } },
    { type: "tool.result", toolCallId: "big", payload: { output } }, approval("a/1", "c", { command: "ls" }));
  await eventually(() => session.runtime.pendingActions === 1);
  assert.equal(await session.ref(session.state.tools[0].outputRef), output);

  const [action] = session.state.actions;
  await session.answer(action, { decision: "allow", text: "Fine" });
  await assert.rejects(session.answer(action, { decision: "deny" }), (error) =>
    error instanceof GatewayError && error.status === 409 && error.winner.decision === "allow");
  await assert.rejects(session.answer("nothing", { decision: "deny" }), { status: 404 });
  await session.prompt("And then?");
  await session.cancel("Enough");
  await eventually(() => session.state.timeline.at(-1).type === "cancel.requested");
  assert.equal(session.state.actions[0].answer.text, "Fine");
  assert.equal(session.state.messages.at(-1).text, "And then?");
});

test("a prompt that is sent again after a lost response is one prompt", async (t) => {
  let lose = true;
  /** @type {typeof fetch} */
  const lossy = async (url, init) => {
    const response = await fetch(url, init);
    if (init?.method !== "POST" || !lose) return response;
    lose = false;
    throw new TypeError("the response was lost");
  };
  const session = connect({ url: service.url, fetch: lossy }).session("lossy");
  t.after(() => session.close());
  await assert.rejects(session.prompt("Pay"));
  await session.prompt("Pay");
  await session.prompt("Pay");
  await assert.rejects(session.prompt("Later", { ifBusy: "reject" }), { code: "busy" });
  await assert.rejects(session.retry(), { code: "no_turn" });
  await session.prompt("Done");
  await eventually(() => session.state.messages.at(-1)?.text === "Done");
  assert.deepEqual(session.state.messages.map((part) => part.text), ["Pay", "Pay", "Done"]);
});

test("the ids that a URL would resolve name their own sessions", async (t) => {
  for (const id of [".", ".."]) {
    await service.run(["publish", id], JSON.stringify({ eventId: "1", ...delta("m", `I am ${id}`) }));
    const session = local(t, id);
    await eventually(() => session.state.messages[0]?.text === `I am ${id}`);
  }
});

test("the live list follows read marks", async (t) => {
  const client = connect({ url: service.url });
  const list = client.watchSessions({ prefix: "list.", filter: "unread" });
  t.after(() => list.close());
  const shows = (...ids) => eventually(() => assert.deepEqual(list.page.sessions.map((row) => row.sessionId), ids));
  await shows();
  await service.publish("list.a", prompt("t", "Go"));
  await shows("list.a");
  await client.markRead("list.a");
  await shows();
  await client.markUnread("list.a");
  await shows("list.a");
  assert.equal((await client.sessions({ prefix: "list." })).total, 1);
});

test("a connection that falls silent is replaced, from its cursor", async (t) => {
  const cursors = [];
  let deaf = false;
  const session = local(t, "silent", {
    silenceMs: 1000,
    async fetch(url, options) {
      const response = await fetch(url, options);
      cursors.push(url.searchParams.get("cursor"));
      let lost = false;
      const transform = (chunk, stream) => {
        if (deaf) [lost, deaf] = [true, false];
        if (!lost) stream.enqueue(chunk);
      };
      return new Response(response.body.pipeThrough(new TransformStream({ transform })), response);
    },
  });
  await service.publish("silent", delta("m", "One"));
  await eventually(() => session.state.messages.length === 1);
  deaf = true;
  await service.publish("silent", delta("m", " two"));
  await eventually(() => session.state.messages[0].text === "One two");
  assert.ok(cursors.length > 1 && cursors.at(-1));
});

test("the browser going offline and online loses nothing", async (t) => {
  const page = await follow(t, "tunnel");
  await page.context().setOffline(true);
  await page.evaluate(() => {
    globalThis.session.pause();
    globalThis.session.resume();
  });
  await eventually(() => page.evaluate(() => globalThis.session.connection.status === "reconnecting"));
  await service.publish("tunnel", turns(0, 2, random(5)));
  await page.context().setOffline(false);
  await assertAgrees(page, "tunnel");
});

test("an expired token is renewed through the callback, and a refused one fails the stream", async (t) => {
  const guarded = await serve({ AUTH_SECRET: "s".repeat(32) });
  const mint = async (ttl) => (await guarded.run(["token", "--session", "mine", "--rights", "read,publish", "--ttl", ttl])).trim();
  guarded.token = await mint("1h");
  let token = await mint("2s");
  const session = local(t, "mine", { url: guarded.url, token: ({ refresh }) => (refresh ? (token = guarded.token) : token) });
  await eventually(() => token === guarded.token);
  await guarded.publish("mine", delta("m", "Still here"));
  await eventually(() => session.state.messages[0]?.text === "Still here");

  const other = local(t, "theirs", { url: guarded.url, token });
  await assert.rejects(other.ready(), { status: 403 });
  assert.equal(other.connection.status, "failed");
});

test("a server that is no gateway gets a clear error", async (t) => {
  const server = createServer((_, response) => response.end("<html>")).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  const session = local(t, "x", { url: `http://127.0.0.1:${server.address().port}` });
  await eventually(() => assert.match(session.connection.error.message, /not an event stream/));
  assert.throws(() => connect(), /needs the gateway/);
});
