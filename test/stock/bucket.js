// Reads and watches a session's text as the user acme-ui of deploy/nats/accounts.conf, with the stock NATS client.
import { jetstream } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { wsconnect } from "@nats-io/nats-core";
import { readSnapshot, watchSnapshot } from "../../js/src/index.js";

const [servers, session] = process.argv.slice(2);
const nc = await wsconnect({ servers, user: "acme-ui", pass: process.env.PASSWORD, inboxPrefix: "_INBOX_acme.ui" });
const kv = await new Kvm(jetstream(nc, { checkAPI: false })).open("agent_snapshots", { allow_direct: true });

console.log("read", (await readSnapshot(kv, session))?.state.messages[0].text);
for await (const { state } of watchSnapshot(kv, session)) console.log("watched", state.messages[0].text);
