/** @import { Client, DeploymentStatus, StreamStatus, WorkerStatus } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { sessionHref } from "./routes.js";
import { backLink, badge, empty, section, stat, table } from "./widgets.js";

const refreshMs = 3000;
/** Lag of this age is worth a colour. */
const behindSeconds = 5;
const shownSetAside = 20;

/**
 * @param {Client} client
 * @param {(error: unknown) => void} refused
 * @returns {Panel}
 */
export function workers(client, refused) {
  const about = h("p", "session-facts");
  const body = h("div", "page-body");
  let open = true;

  async function refresh() {
    if (!open) return;
    try {
      if (!document.hidden) draw(await client.status());
    } catch (error) {
      fill(body, empty("alert", "The status cannot be read", h("p", "", format.reason(error))));
      refused(error);
    }
    setTimeout(refresh, refreshMs);
  }

  /** @param {DeploymentStatus} status */
  function draw({ namespace, partitions, workers, unowned, setAside, lag, streams, sessions, events, invalid, fenced, duplicates }) {
    const behind = lag.seconds >= behindSeconds && "warn";
    fill(about, format.dotted(`Namespace ${namespace}`, format.count(partitions, "partition"), `as of ${format.clock(new Date().toISOString())}`));
    fill(body,
      unowned.length > 0 && h("div", "callout bad", icon("alert"), h("div", "",
        h("strong", "", `${format.count(unowned.length, "partition")} without a worker`),
        h("p", "", "Their events are kept, but their snapshots stand still. Start one with ", h("code", "", "agentfold worker"), "."))),
      setAside.length > 0 && setAsideNotice(setAside),
      h("dl", "stats",
        stat("Workers", format.number(workers.length), workers.length === 0 && "bad"),
        stat("Events behind", `${lag.estimated ? "≈" : ""}${format.number(lag.events)}`, behind),
        stat("Oldest waiting", lag.messages > 0 ? format.duration(lag.seconds * 1000) : "None", behind),
        stat("Sessions", format.number(sessions)),
        stat("Events applied", format.number(events))),
      workers.length > 0 && section("Workers", table(["Worker", "State", "Partitions", "Sessions in memory", "Lag", "Up for"], workers.map(workerRow))),
      section("Storage", table(["Stream", "State", "Messages", "Size", "Replicas up to date"], streams.map(streamRow))),
      section("Events that changed nothing", h("dl", "stats",
        stat("Duplicates", format.number(duplicates)),
        stat("Fenced", format.number(fenced)),
        stat("Invalid", format.number(invalid), invalid > 0 && "bad"))));
  }

  refresh();
  return {
    el: h("div", "session",
      h("header", "page-header", backLink(), h("div", "page-heading", h("h1", "", "Workers"), about)),
      h("div", { class: "page", tabindex: 0, role: "region", "aria-label": "Workers and lag" }, body)),
    close: () => void (open = false),
  };
}

/** @param {readonly string[]} ids */
function setAsideNotice(ids) {
  const links = ids.slice(0, shownSetAside).flatMap((id, i) => [i > 0 && ", ", h("a", { href: sessionHref(id) }, id)]);
  return h("div", "callout warn", icon("alert"), h("div", "",
    h("strong", "", `${format.count(ids.length, "session")} set aside`),
    h("p", "", "The workers have gone on without these, and their snapshots lag until they catch up from the log."),
    h("p", "", ...links, ids.length > shownSetAside && ` and ${format.number(ids.length - shownSetAside)} more`)));
}

/** @param {WorkerStatus} worker */
function workerRow({ id, host, problem, leaving, partitions, sessions, lag, lagSeconds, started }) {
  const state = problem ? badge("failed", "Not ready") : leaving ? badge("waiting", "Leaving") : badge("live", "Ready");
  return [
    h("div", "", h("code", "", id), h("p", "aside", host)),
    h("div", "", state, h("p", "aside", problem)),
    format.number(partitions?.length ?? 0),
    format.number(sessions),
    lag > 0 ? format.dotted(format.count(lag, "message"), format.duration(lagSeconds * 1000)) : "None",
    format.duration(Math.max(0, Date.now() - Date.parse(started))),
  ];
}

/** @param {StreamStatus} stream */
function streamRow({ name, missing, messages, bytes, maxBytes, replicas, current }) {
  const state = missing ? badge("failed", "Missing") : current < replicas ? badge("degraded") : badge("live", "Healthy");
  return [h("code", "", name), state, format.number(messages), format.size(bytes) + (maxBytes ? ` of ${format.size(maxBytes)}` : ""), `${current} of ${replicas}`];
}
