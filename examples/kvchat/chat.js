// A chat page that reads one KV key with the stock NATS client. Every head has all that it draws.
/** @import { Part, State } from "../../js/types/index.js" */
import { Kvm } from "@nats-io/kv";
import { wsconnect } from "@nats-io/nats-core";

const query = new URLSearchParams(location.search);
const connection = await wsconnect({ servers: query.get("nats") ?? "ws://127.0.0.1:9222", maxReconnectAttempts: -1 });
const bucket = await new Kvm(connection).open("agent_snapshots");

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // as text, never as markup
  return made;
}

/** @type {(part: Part, state: State) => HTMLElement} */
function drawPart(part, state) {
  const tool = state.tools.find((row) => row.order === part.order);
  if (!tool) return element("p", part.type === "text" ? part.role : "aside", (part.textFrom ? "…" : "") + part.text);
  const input = tool.inputPreview ?? JSON.stringify(tool.input ?? {}, null, 2);
  return element("details", "tool", element("summary", "", `${tool.name}: ${tool.status}`), element("pre", "", input));
}

// An id with other characters than letters, digits, "-", "_", "/" and dots must be escaped: see docs/events.md.
for await (const entry of await bucket.watch({ key: `session.${query.get("session") ?? "demo.live"}` })) {
  if (entry.operation !== "PUT") continue;
  const { state } = /** @type {{state: State}} */ (entry.json());
  const parts = state.messages.filter((part) => part.state !== "retracted" && !part.subagentId);
  /** A prompt that was queued stands among an earlier turn's parts, so each turn is drawn together. @param {Part} part */
  const place = (part) => (part.turnId ? parts.findIndex((other) => other.turnId === part.turnId) : parts.indexOf(part));
  const following = innerHeight + scrollY >= document.body.scrollHeight - 40;
  document.querySelector("#status")?.replaceChildren(state.runtime.status);
  document.querySelector("main")?.replaceChildren(
    ...[...parts].sort((a, b) => place(a) - place(b)).map((part) => drawPart(part, state)),
    ...state.readModel.pendingActions.map((action) => element("p", "action", `Waiting for an answer: ${action.title}`)),
  );
  if (following) scrollTo(0, document.body.scrollHeight);
}
