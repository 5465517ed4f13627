/** @import * as api from "../types/index.js" */
import { Table } from "./table.js";
import { append, join } from "./text.js";

/** @type {readonly api.ListName[]} */
const lists = [
  "messages", "timeline", "graph", "tools", "actions", "artifacts", "evidence", "diagnostics", "laneEvents", "threads", "tasks",
];

/** View joins rows into a state. It knows nothing of events: the server decides what each row says. */
export class View {
  /** @type {api.Runtime} */
  runtime = { status: "idle", epoch: 0, pendingActions: 0, backgroundWork: 0 };
  /** @type {api.Hydration} */
  hydration = { status: "idle", eventCount: 0, duplicates: 0, fenced: 0, invalid: 0, late: 0 };
  /** @type {api.Facts} */
  facts = {};
  tables = /** @type {{[L in api.ListName]: Table<api.RowTypes[L]>}} */ (
    Object.fromEntries(lists.map((list) => [list, new Table()]))
  );

  #sourceCount = 0;
  #rewound = false;
  /** @type {api.State | undefined} */
  #state;
  /** @type {Map<string, {inputs: unknown[], value: unknown}>} */
  #derived = new Map();

  /** @param {api.State} state */
  applyState(state) {
    const { threads, tasks, sourceCount } = state.readModel;
    this.apply({ ...state, threads, tasks, sourceCount, laneEvents: state.teamWorkbench.laneEvents });
  }

  /**
   * Takes rows that are newer than those held.
   * @param {api.Patch} patch
   */
  apply(patch) {
    this.#merge(patch, false);
    this.runtime = patch.runtime ?? this.runtime;
    this.hydration = patch.hydration ?? this.hydration;
    this.#sourceCount = patch.sourceCount ?? this.#sourceCount;
  }

  /**
   * Takes rows that are older than those held.
   * @param {api.Patch} rows
   */
  applyOlder(rows) {
    this.#merge(rows, true);
  }

  /**
   * Appends to a part. It returns false, and changes nothing, if the rows are in a page that is not loaded.
   * @param {api.TextDelta} delta
   */
  applyDelta([order, text, events, latestEventId, latestSequence]) {
    const { messages, timeline } = this.tables;
    const part = messages.get(order);
    const entry = timeline.get(order);
    if (!part || !entry) return false;
    const rev = this.hydration.eventCount + events;
    messages.set(append(part, text, rev));
    timeline.set({ ...entry, eventCount: entry.eventCount + events, rev });
    this.hydration = { ...this.hydration, eventCount: rev };
    this.runtime = { ...this.runtime, latestEventId, latestSequence };
    if (!latestEventId) delete this.runtime.latestEventId;
    if (!latestSequence) delete this.runtime.latestSequence;
    this.#state = undefined;
    return true;
  }

  /**
   * Returns the rows that changed since the last call. After a rewind that is a reset, with all the rows that remain.
   * @returns {api.Change}
   */
  takeChange() {
    const reset = this.#rewound;
    this.#rewound = false;
    const changed = lists.map((list) => {
      const rows = this.tables[list].takeChanged();
      return /** @type {const} */ ([list, reset ? this.tables[list].list() : rows]);
    });
    return { reset, rows: Object.fromEntries(changed.filter(([, rows]) => rows.length > 0)) };
  }

  get state() {
    return (this.#state ??= this.#assemble());
  }

  /**
   * @param {api.Patch} patch
   * @param {boolean} older
   */
  #merge(patch, older) {
    this.#state = undefined;
    for (const part of patch.messages ?? []) {
      if (part.state === "retracted" && part.cause === "rewind") {
        this.#withdraw("messages", part);
        continue;
      }
      const held = this.tables.messages.get(part.order);
      const joined = older && held ? join(part, held) : join(held, part);
      if (joined !== held) this.tables.messages.set(joined);
    }
    for (const list of lists) {
      if (list === "messages") continue;
      const table = /** @type {Table<api.Row>} */ (this.tables[list]);
      for (const row of patch[list] ?? []) {
        if (row.state === "retracted") this.#withdraw(list, row);
        else if (!older || !table.get(row.order)) table.set(row);
      }
    }
    if (patch.session) this.facts = older ? { ...patch.session, ...this.facts } : { ...this.facts, ...patch.session };
  }

  /**
   * @param {api.ListName} list
   * @param {api.Row} row
   */
  #withdraw(list, row) {
    if (this.tables[list].withdraw(row.order)) this.#rewound = true;
  }

  /** @returns {api.State} */
  #assemble() {
    const { tables } = this;
    const parts = tables.messages.list();
    return {
      runtime: this.runtime,
      messages: this.#derive("messages", [parts], () => parts.filter((part) => part.state !== "retracted")),
      timeline: tables.timeline.list(),
      graph: tables.graph.list(),
      tools: tables.tools.list(),
      actions: tables.actions.list(),
      artifacts: tables.artifacts.list(),
      evidence: tables.evidence.list(),
      diagnostics: tables.diagnostics.list(),
      teamWorkbench: this.#teamWorkbench(),
      readModel: this.#readModel(),
      hydration: this.hydration,
      session: this.facts,
    };
  }

  /** @returns {api.TeamWorkbench} */
  #teamWorkbench() {
    const graph = this.tables.graph.list();
    const laneEvents = this.tables.laneEvents.list();
    return this.#derive("teamWorkbench", [graph, laneEvents], () => {
      const rosterNodes = graph.filter((node) => node.nodeType === "subagent" || node.nodeType === "worker");
      const workItems = graph.filter((node) => node.team);
      return {
        hasTeamSurface: rosterNodes.length + workItems.length + laneEvents.length > 0,
        rosterNodes,
        workItems,
        handoffEvents: laneEvents.filter((event) => event.lane === "handoff"),
        reviewEvents: laneEvents.filter((event) => event.lane === "review"),
        laneEvents,
      };
    });
  }

  /** @returns {api.ReadModel} */
  #readModel() {
    const threads = this.tables.threads.list();
    const tasks = this.tables.tasks.list();
    const actions = this.tables.actions.list();
    const tools = this.tables.tools.list();
    const diagnostics = this.tables.diagnostics.list();
    const sourceCount = this.#sourceCount;
    return this.#derive("readModel", [threads, tasks, actions, tools, diagnostics, sourceCount], () => {
      const pendingActions = actions.filter((action) => action.status === "pending");
      const pending = byThread(pendingActions);
      const open = byThread(tools.filter((tool) => tool.status === "running" || tool.status === "waiting"));
      const incidents = byThread(diagnostics.filter((fault) => fault.status !== "degraded"));
      return {
        threads: threads.map((thread) => ({
          ...thread,
          pendingActions: pending.get(thread.threadId) ?? [],
          toolCalls: open.get(thread.threadId) ?? [],
          incidents: incidents.get(thread.threadId) ?? [],
        })),
        tasks,
        pendingActions,
        sourceCount,
      };
    });
  }

  /**
   * Returns the value that it returned before, if the inputs are the same.
   * @template T
   * @param {string} name
   * @param {unknown[]} inputs
   * @param {() => T} compute
   */
  #derive(name, inputs, compute) {
    let known = this.#derived.get(name);
    if (!known?.inputs.every((input, i) => input === inputs[i])) {
      known = { inputs, value: compute() };
      this.#derived.set(name, known);
    }
    return /** @type {T} */ (known.value);
  }
}

/**
 * @template {{threadId?: string}} R
 * @param {R[]} rows
 */
function byThread(rows) {
  /** @type {Map<string, R[]>} */
  const groups = new Map();
  for (const row of rows) {
    const thread = row.threadId || "main";
    const group = groups.get(thread);
    if (group) group.push(row);
    else groups.set(thread, [row]);
  }
  return groups;
}

/**
 * The error for a head that names a page which is gone.
 * @param {string} session
 */
export function missingPage(session) {
  return new Error(`the snapshot of ${JSON.stringify(session)} lacks a page; "agentfold rebuild" restores it from the log`);
}
