// This runtime answers each prompt of one session, with nothing but the stock NATS client.
//
//   npm install --prefix examples/node
//   node examples/node/runtime.js hello
//   agentfold answer hello --prompt "good morning" --wait

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

// Other ids need escaping in a subject: see docs/events.md.
const session = process.argv[2] ?? "";
if (!/^[\w-]+(\.[\w-]+)*$/.test(session)) {
  console.error("usage: node runtime.js SESSION (letters, digits, - and _, with dots between)");
  process.exit(2);
}
const ns = process.env.AGENTFOLD_NAMESPACE || "agent";
const nc = await connect({ servers: (process.env.AGENTFOLD_NATS_URL || "127.0.0.1:4222").split(","), maxReconnectAttempts: -1 });
const domain = process.env.AGENTFOLD_NATS_DOMAIN || undefined;
const js = jetstream(nc, { domain });

// The server remembers which items this consumer has acknowledged, so a restart goes on with the next one.
const consumerName = `example-${Buffer.from(session).toString("base64url")}`;
const manager = await jetstreamManager(nc, { domain });
await manager.consumers.add(`${ns}_inbox`, { durable_name: consumerName, filter_subject: `${ns}.inbox.${session}`, ack_policy: AckPolicy.Explicit });
const inbox = await js.consumers.get(`${ns}_inbox`, consumerName);

// One id serves as this process's epoch and runtime, and starts its event ids.
const me = randomUUID();
let sequence = 0;

/**
 * Publishes one event and waits for the log, through any outage. One at a time keeps the order.
 * @param {string} type
 * @param {object} fields
 * @returns {Promise<number>} its place in the log
 */
async function publish(type, fields) {
  const eventId = `${me}#${++sequence}`;
  const body = JSON.stringify({ type, eventId, epoch: me, runtimeId: me, sequence, ...fields });
  for (;;) {
    try {
      return (await js.publish(`${ns}.events.${session}`, body, { msgID: eventId })).seq;
    } catch (error) {
      console.error(`retrying: ${error}`);
      await sleep(1000);
    }
  }
}

// The first event opens the epoch. Its lease lets the session turn stale if this process dies in a turn. Any event renews
// it; a runtime that can be silent for 15 s with work open sends lease.renewed meanwhile.
const notices = nc.subscribe(`${ns}.epoch.${session}`);
const opened = await publish("lease.renewed", { payload: { ttlMs: 15000 } });

async function stopWhenReplaced() {
  for await (const message of notices) {
    const notice = /** @type {{epochLabel: unknown, seq: number}} */ (message.json());
    if (notice.epochLabel !== me && notice.seq >= opened) {
      console.error("another runtime has opened the session");
      process.exit(1);
    }
  }
}
void stopWhenReplaced();

for (;;) {
  const message = await inbox.next({ expires: 5000 }).catch(() => sleep(1000));
  if (!message) continue;
  const { kind, turnId, threadId, text } = /** @type {{kind: string, turnId: string, threadId?: string, text: string}} */ (message.json());
  if (kind !== "prompt") {
    message.ack();
    continue;
  }
  await publish("turn.started", { turnId, threadId });
  message.ack();
  for (const delta of `You said: ${text}`.split(/(?<= )/)) {
    await publish("model.delta", { turnId, threadId, payload: { delta } });
  }
  await publish("turn.completed", { turnId, threadId, payload: { stopReason: "end_turn" } });
}
