// This runtime answers prompts with nothing but the stock NATS client. Start any number: each prompt runs on one of them.
//
//   npm install --prefix examples/node
//   node examples/node/runtime.js          # every session; or name one
//   agentfold answer hello --prompt "good morning" --wait

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

/** @typedef {{kind: string, turnId: string, threadId?: string, text: string, attempt: number}} Item */
/** @typedef {{epochLabel: unknown, seq: number, claim?: string, verdict?: string}} Notice */

// Other ids need escaping in a subject: see docs/events.md.
const only = process.argv[2];
if (only !== undefined && !/^[\w-]+(\.[\w-]+)*$/.test(only)) {
  console.error("usage: node runtime.js [SESSION] (letters, digits, - and _, with dots between)");
  process.exit(2);
}
const ns = process.env.AGENTFOLD_NAMESPACE || "agent";
const nc = await connect({ servers: (process.env.AGENTFOLD_NATS_URL || "127.0.0.1:4222").split(","), maxReconnectAttempts: -1 });
const domain = process.env.AGENTFOLD_NATS_DOMAIN || undefined;
const js = jetstream(nc, { domain });
const manager = await jetstreamManager(nc, { domain });
const offersPrefix = `${ns}.workers.offers.`;
const ttlMs = 15_000;

/**
 * Stores one message in a session's log, through any outage. One at a time keeps the order.
 * @param {string} session as a subject spells it
 * @param {object} event
 */
async function append(session, event) {
  const msgID = randomUUID();
  for (;;) {
    try {
      return await js.publish(`${ns}.events.${session}`, JSON.stringify(event), { msgID });
    } catch (error) {
      console.error(`retrying: ${error}`);
      await sleep(1000);
    }
  }
}

/**
 * Claims a prompt, and runs its turn if the claim wins.
 * @param {string} session
 * @param {Item} item
 * @param {() => void} decided
 */
async function serve(session, { turnId, threadId, text, attempt }, decided) {
  // One id serves as this turn's epoch, runtime and claim, and starts its event ids.
  const me = randomUUID();
  const scope = { epoch: me, runtimeId: me, turnId, threadId };
  let wonAt = Infinity;
  let fenced = false;
  /** @type {(notice: Notice) => void} */
  let hear = () => {};
  const notices = nc.subscribe(`${ns}.epoch.${session}`, {
    callback(error, message) {
      if (error || message.subject !== `${ns}.epoch.${session}`) return;
      const notice = /** @type {Notice} */ (message.json());
      if (notice.claim === me && notice.verdict === "won") wonAt = notice.seq;
      if (notice.claim === me) hear(notice);
      if (notice.epochLabel !== me && notice.seq > wonAt) fenced = true;
    },
  });
  try {
    // The same claim is sent until its verdict comes. One that comes late is asked for again: the lease may be over.
    /** @type {Notice | void} */
    let notice = undefined;
    for (let sent = 0; !notice || performance.now() - sent > ttlMs / 2; ) {
      sent = performance.now();
      /** @type {Promise<Notice>} */
      const verdict = new Promise((resolve) => (hear = resolve));
      await append(session, { type: "turn.claimed", eventId: me, ...scope, payload: { ttlMs, attempt } });
      notice = await Promise.race([verdict, sleep(2000)]);
    }
    decided();
    if (notice.verdict !== "won") return;

    // Any event renews the lease. A runtime that can be silent for 15 s sends lease.renewed meanwhile.
    let sequence = 0;
    const publish = (/** @type {string} */ type, payload = {}) =>
      append(session, { type, eventId: `${me}#${++sequence}`, sequence, ...scope, payload });
    await publish("turn.started");
    for (const delta of `You said: ${text}`.split(/(?<= )/)) {
      if (fenced) return console.error(`another runtime has opened ${session}`);
      await publish("model.delta", { delta });
    }
    await publish("turn.completed", { stopReason: "end_turn" });
    await publish("lease.released");
  } finally {
    notices.unsubscribe();
  }
}

// All replicas share one consumer. It only says what is worth claiming, so it may be lost or deliver an offer twice.
const consumer = {
  durable_name: `example-${Buffer.from(only ?? "").toString("base64url")}`,
  filter_subject: offersPrefix + (only ?? ">"),
  ack_policy: AckPolicy.Explicit,
  ack_wait: 2e9,
  inactive_threshold: 600e9,
};
for (;;) {
  try {
    const offers = js.consumers.getConsumerFromInfo(await manager.consumers.add(`${ns}_offers`, consumer));
    for (let offer; (offer = await offers.next({ expires: 5000 })); ) {
      const { item } = /** @type {{item?: Item}} */ (offer.json());
      if (item?.kind === "prompt") await serve(offer.subject.slice(offersPrefix.length), item, offer.ack.bind(offer));
      else offer.ack();
    }
  } catch (error) {
    console.error(`retrying: ${error}`);
    await sleep(1000);
  }
}
