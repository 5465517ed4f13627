/** @import { DeploymentStatus, ProjectionStatus, StreamStatus, WorkerStatus } from "../../js/types/index.js" */
/** @import { Child, Panel } from "./dom.js" */
/** @import { App } from "./main.js" */
import { h, patch } from "./dom.js";
import * as format from "./format.js";
import { sessionHref } from "./routes.js";
import { backLink, badge, callout, empty, scrollingPage, section, stat, table } from "./widgets.js";

const refreshMs = 2000;
/** When a reading takes this long, the one before it is no longer shown as the truth. */
const overdueMs = 4000;
/** Lag of this age is worth a colour. */
const behindSeconds = 5;
/** A stream refuses a message that does not fit, so it is full a little before its limit. */
const [nearlyFull, full] = [0.85, 0.98];
const shownSetAside = 20;

/**
 * @param {App} app
 * @returns {Panel}
 */
export function workers({ client, refused }) {
  const about = h("p", "session-facts");
  const body = h("div", "page-body");
  let open = true;

  /** @param {string} why */
  const drawUnknown = (why) => patch(body, h("div", { role: "alert" }, empty("alert", "The status cannot be read", h("p", "", why))));

  async function refresh() {
    if (!open) return;
    const overdue = setTimeout(drawUnknown, overdueMs, "The gateway or NATS is not answering.");
    try {
      if (!document.hidden) draw(await client.status());
    } catch (error) {
      drawUnknown(format.reason(error));
      refused(error);
    }
    clearTimeout(overdue);
    setTimeout(refresh, refreshMs);
  }

  /** @param {DeploymentStatus} status */
  function draw(status) {
    const { namespace, partitions, workers, lag, waiting, projections, streams, sessions, events, invalid, fenced, duplicates } = status;
    const behind = lag.seconds >= behindSeconds && "warn";
    patch(about, format.dotted(`Namespace ${namespace}`, format.count(partitions, "partition"), `as of ${format.clock(new Date().toISOString())}`));
    patch(body,
      h("div", "faults", problems(status)),
      h("dl", "stats",
        stat("Workers", format.number(workers.length), workers.length === 0 && "bad"),
        stat("Events behind", `${lag.estimated ? "≈" : ""}${format.number(lag.events)}`, behind),
        stat("Oldest waiting", lag.messages > 0 ? format.duration(lag.seconds * 1000) : "None", behind),
        stat("Sessions", format.number(sessions)),
        stat("Events applied", format.number(events))),
      workers.length > 0 && section("Workers", table(["Worker", "State", "Partitions", "Sessions in memory", "Lag", "Up for"], workers.map(workerRow))),
      section("Waiting for a runtime", h("dl", "stats",
        stat("Prompts", format.number(waiting.prompts)),
        stat("Ready to claim", format.number(waiting.ready)),
        stat("Longest wait", waiting.prompts > 0 ? format.duration(waiting.seconds * 1000) : "None"))),
      projections.length > 0 && section("Projections and handlers", table(["Name", "State", "Workers", "Lag", "Size"], projections.map(projectionRow))),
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
      scrollingPage("Workers and lag", body)),
    close: () => void (open = false),
  };
}

/** @param {StreamStatus} stream */
const fullness = ({ bytes, maxBytes }) => (maxBytes ? bytes / maxBytes : 0);

/**
 * What an operator must act on, the worst first.
 * @type {(status: DeploymentStatus) => Child[]}
 */
function problems({ unowned, setAside, streams, projections }) {
  const links = setAside.slice(0, shownSetAside).flatMap((id, i) => [i > 0 && ", ", h("a", { href: sessionHref(id) }, id)]);
  const degraded = streams.filter(({ missing, current, replicas }) => !missing && current < replicas);
  return [
    ...streams.filter((stream) => fullness(stream) >= full).map(({ name, maxBytes = 0 }) =>
      callout("bad", `${name} is full`, h("p", "", `It has reached its limit of ${format.size(maxBytes)}, and refuses writes. Delete sessions, or raise the limit.`))),
    unowned.length > 0 && callout("bad", `${format.count(unowned.length, "partition")} without a worker`,
      h("p", "", "Their events are kept, but their snapshots stand still. Start one with ", h("code", "", "agentfold worker"), ".")),
    degraded.length > 0 && callout("warn", `A replica of ${format.count(degraded.length, "stream")} is down or behind`,
      h("p", "", "A stream stops taking writes when most of its replicas are gone. Check the NATS servers.")),
    setAside.length > 0 && callout("warn", `${format.count(setAside.length, "session")} set aside`,
      h("p", "", "The workers have gone on without these, and their snapshots lag until they catch up from the log."),
      h("p", "", links, setAside.length > shownSetAside && ` and ${format.number(setAside.length - shownSetAside)} more`)),
    ...projections.filter(hasErrors).map(({ name, version, errors }) => callout("warn", `Sessions have stopped in version ${version} of ${name}`,
      h("ul", "", Object.entries(errors).map(([id, error]) => h("li", "", h("a", { href: sessionHref(id) }, id), `: ${error}`))))),
  ];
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

/** @param {ProjectionStatus} projection */
const hasErrors = ({ errors }) => Object.keys(errors).length > 0;

/** @param {ProjectionStatus} projection */
function projectionRow(projection) {
  const { name, version, workers, unowned, lag, bytes, caughtUp } = projection;
  const fault = (workers.length === 0 && badge("waiting", "Not running")) || (hasErrors(projection) && badge("failed", "Failing"));
  return [
    h("div", "", h("code", "", name), h("p", "aside", `Version ${version}`)),
    h("div", "",
      fault || (caughtUp ? badge("live", "Caught up") : badge("running", "Catching up")),
      h("p", "aside", workers.length > 0 && unowned.length > 0 && `${format.count(unowned.length, "partition")} without a worker`)),
    format.number(workers.length),
    lag.messages > 0 ? format.dotted(format.count(lag.messages, "message"), format.duration(lag.seconds * 1000)) : "None",
    format.size(bytes),
  ];
}

/** @param {StreamStatus} stream */
function streamRow(stream) {
  const { name, missing, messages, bytes, maxBytes, replicas, current } = stream;
  const fault = (missing && badge("failed", "Missing")) || (fullness(stream) >= full && badge("failed", "Full"));
  const risk = (current < replicas && badge("degraded")) || (fullness(stream) >= nearlyFull && badge("degraded", "Nearly full"));
  const state = fault || risk || badge("live", "Healthy");
  return [h("code", "", name), state, format.number(messages), format.size(bytes) + (maxBytes ? ` of ${format.size(maxBytes)}` : ""), `${current} of ${replicas}`];
}
