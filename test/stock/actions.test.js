// What a user does in a chat, through the stock clients. actions_test.go runs this, and has the runtime that answers.
import assert from "node:assert/strict";
import { test } from "node:test";
import { convertToModelMessages, validateUIMessages } from "ai";
import { AGUIUser, AISDKUser, patience, until } from "./users.js";

console.error = () => {}; // what the clients log here, they also report

let sessions = 0;

/** @template {AISDKUser | AGUIUser} U @param {import("node:test").TestContext} t @param {new (id: string) => U} Kind */
async function open(t, Kind) {
  const user = new Kind(`chat${sessions++}`);
  await user.load();
  t.after(() => user.close());
  return user;
}

/** Park and Miller's generator. @param {number} seed */
function generator(seed) {
  let state = seed * 7919 + 1;
  /** @template T @param {T[]} choices */
  return (choices) => choices[(state = (state * 48271) % 2147483647) % choices.length];
}

/** @param {AISDKUser | AGUIUser} user @param {number} seed @param {string[]} log */
async function actAtRandom(user, seed, log) {
  const pick = generator(seed);
  /** @type {{id: string, text: string}[]} The prompts that the conversation must have. */
  let prompts = [];
  const refused = new Set();
  let count = 0;
  const draft = () => ({ text: `${pick(["say", "say", "approve", "approve", "locate", "fail", "cite", "tool"])} ${count++}`, file: pick(["", "", "bytes"]) });
  /** @param {import("./users.js").Draft} message */
  const send = (message) => {
    const id = `m${count++}`;
    prompts.push({ id, text: message.text });
    return user.send(id, message);
  };
  /** Withdraws what follows one of the prompts, and returns that. */
  const goBack = () => (prompts = prompts.slice(0, prompts.indexOf(pick(prompts)) + 1))[prompts.length - 1];
  /** @type {Record<string, () => Promise<unknown>>} */
  const actions = {
    send: () => send(draft()),
    async plain() {
      await send({ text: "say hello" });
      assert.match(user.text, new RegExp(`say hello, prompt ${prompts.length}\\b`));
    },
    async refuse() {
      const id = `m${count++}`;
      refused.add(id);
      await user.send(id, user.approval || pick([true, false]) ? { text: "no", invalid: true } : { text: "x".repeat(300_000) });
      assert.match(user.error, /bad_request/);
    },
    edit() {
      const [prompt, message] = [goBack(), draft()];
      prompt.text = message.text;
      return user.edit(prompt.id, message);
    },
    regenerate: () => user.regenerate(goBack().id),
    async answer() {
      await user.answer(pick([true, false]));
      assert.doesNotMatch(user.error, /bad_request/);
    },
    async stop() {
      const sent = send({ text: `hang ${count++}` });
      await until(() => user.text.includes(`Thinking about ${prompts.at(-1)?.text}`), "the reply begins");
      await user.abort();
      await user.cancel();
      await sent;
      await user.reconnect();
      // A later regeneration would hang too.
      await user.edit(prompts[prompts.length - 1].id, { text: (prompts[prompts.length - 1].text = `say ${count++}`) });
    },
    async disconnect() {
      const earlier = user.approval;
      user.cutAfter = pick([1, 60, 150, 400]);
      await send(draft());
      user.cutAfter = undefined;
      await user.reconnect();
      if (earlier) await actions.reload(); // a resume brings only the last reply
    },
    async reload() {
      await user.load();
      await user.reconnect();
    },
  };
  for (let step = 0; step <= 12; step++) {
    const possible = ["send", "send", "refuse", "stop", "disconnect", "reload", "plain"];
    if (prompts.length > 0) possible.push("edit", "regenerate");
    if (user.approval) possible.push("answer", "answer", "answer", "answer");
    const action = step === 12 ? "plain" : pick(possible);
    log.push(action);
    await actions[action]();
    log.push(`(${prompts.at(-1)?.text})`);
    const held = (await user.held()).filter(({ id }) => !refused.has(id));
    assert.deepEqual(held, await user.stored());
    const asked = held.filter(({ role }) => role === "user");
    assert.deepEqual(asked.map(({ id }) => id), prompts.map(({ id }) => id));
    asked.forEach(({ content }, i) => assert.ok(JSON.stringify(content).includes(`"${prompts[i].text}"`)));
  }
}

for (const Kind of [AISDKUser, AGUIUser]) {
  /** @type {new (id: string) => AISDKUser | AGUIUser} */
  const User = Kind;
  const first = Number(process.env.SEED ?? 1);
  for (let seed = first; seed < first + Number(process.env.SEEDS ?? 6); seed++) {
    test(`${Kind.name}: random actions, seed ${seed}`, { timeout: patience }, async (t) => {
      /** @type {string[]} */
      const log = [];
      t.after(() => t.diagnostic(log.join(" ")));
      await actAtRandom(await open(t, User), seed, log);
    });
  }

  test(`${Kind.name}: context and files reach the runtime, also when it regenerates`, async (t) => {
    const user = await open(t, User);
    await user.send("m", { text: "echo", file: "some bytes", context: { model: "small" } });
    const given = '{"model":"small"}';
    const metadata =
      Kind === AISDKUser
        ? `{"body":${given},"message":${given}}`
        : `{"tools":[{"name":"locate","description":"d"}],"context":[{"description":"d","value":"v"}],"state":${given},"forwardedProps":${given}}`;
    assert.ok(user.text.includes(JSON.stringify(`a.txt=some bytes ${metadata}`)), user.text);
    await user.load();
    const before = user.text;
    await user.regenerate("m");
    assert.notEqual(user.text, before);
    assert.ok(user.text.includes(JSON.stringify(`a.txt=some bytes ${metadata}`)), user.text);
  });

  test(`${Kind.name}: an edit changes only the file`, async (t) => {
    const user = await open(t, User);
    await user.send("m", { text: "echo", file: "old" });
    await user.edit("m", { text: "echo", file: "new" });
    assert.match(user.text, /a.txt=new/);
  });

  test(`${Kind.name}: a failed turn runs again`, async (t) => {
    const user = await open(t, User);
    await user.send("m", { text: `flaky ${Kind.name}` });
    assert.match(user.error, /overloaded/);
    await user.regenerate("m");
    assert.match(user.text, /flaky \w+, prompt 1/);
  });

  test(`${Kind.name}: the client runs a tool`, async (t) => {
    const user = await open(t, User);
    await user.send("m", { text: "locate" });
    assert.match(user.text, /You are in \\"Oslo/);
  });

  test(`${Kind.name}: a reply has its sources and files`, async (t) => {
    const user = await open(t, User);
    await user.send("m", { text: "cite" });
    const held = JSON.stringify(await user.held());
    for (const wanted of ["https://example.com/a", "a chart", "a screenshot"]) assert.ok(held.includes(wanted), held);
  });

  test(`${Kind.name}: a reply that was cut short says so`, async (t) => {
    const user = await open(t, User);
    const sent = user.send("m", { text: "hang" });
    await until(() => user.text.includes("Thinking"), "the reply begins");
    await user.cancel();
    await sent;
    assert.match(user.text, /"status":"(canceled|interrupted)"/);
    await user.load();
    assert.match(user.text, /"status":"(canceled|interrupted)"/);
  });
}

test("a message that is typed while an approval waits denies it", async (t) => {
  const user = await open(t, AISDKUser);
  await user.send("m1", { text: "approve" });
  await user.send("m2", { text: "say more" });
  assert.match(user.text, /say more, prompt 2/);
  assert.match(JSON.stringify(user.chat.messages[1]), /output-denied/);
});

test("a message that setMessages has changed gets a new answer", async (t) => {
  const user = await open(t, AISDKUser);
  await user.send("m", { text: "say France" });
  user.chat.setMessages((/** @type {any[]} */ [prompt, reply]) => [{ ...prompt, parts: [{ type: "text", text: "say Spain" }] }, reply]);
  await user.regenerate("m");
  assert.match(user.text, /say Spain, prompt 1/);
});

test("a tab that is behind cannot withdraw what it has not seen", async (t) => {
  const user = await open(t, AISDKUser);
  await user.send("m1", { text: "say one" });
  const other = await open(t, class extends AISDKUser { session = user.session; }); // prettier-ignore
  await other.send("m2", { text: "say two" });
  await user.regenerate("m1");
  assert.match(user.error, /outdated/);
  assert.equal((await user.history()).length, 4);
});

test("the history converts to calls and results that a provider takes", async (t) => {
  const user = await open(t, AISDKUser);
  await user.send("m", { text: "tool" });
  assert.match(user.text, /constructor.*prototype/);
  const messages = await convertToModelMessages(await validateUIMessages({ messages: await user.history() }));
  const shape = messages.map(({ role, content }) => `${role}: ${/** @type {any[]} */ (content).map((p) => p.type + (p.providerExecuted ? "!" : ""))}`);
  assert.deepEqual(shape, ["user: text", "assistant: text,tool-call", "tool: tool-result", "assistant: text"]);
});

test("an answer continues a reply whose steps came from the history", async (t) => {
  const user = await open(t, AISDKUser);
  await user.send("m", { text: "approve" });
  await user.load();
  assert.match(user.text, /step-start/);
  await user.answer(true);
  assert.deepEqual(await user.held(), await user.stored());
});
