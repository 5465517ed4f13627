/** @import * as api from "../types/index.js" */
import { Gateway, sessionPath } from "./gateway.js";
import { Session } from "./session.js";
import { Stream } from "./stream.js";

/** @type {typeof api.connect} */
export function connect(options = {}) {
  const gateway = new Gateway(options);
  /** @type {(id: string, body: object) => Promise<void>} */
  const mark = async (id, body) => void (await gateway.json(sessionPath(id, "read"), { body }));
  return {
    session: (id, { background = false } = {}) => new Session(gateway, id, background),
    sessions: (query) => gateway.json("v1/sessions", { query: { ...query } }),
    watchSessions: (query) => new SessionList(gateway, { ...query }),
    editSession: async (id, edit) => void (await gateway.json(sessionPath(id), { method: "PATCH", body: edit })),
    deleteSession: async (id) => void (await gateway.json(sessionPath(id), { method: "DELETE" })),
    fork: async (source, target, { at } = {}) => void (await gateway.json(sessionPath(source, "fork"), { body: { target, at } })),
    markRead: (id, seenAt) => mark(id, { seenAt }),
    markUnread: (id) => mark(id, { manual: true }),
    me: () => gateway.json("v1/me"),
    status: () => gateway.json("v1/status"),
  };
}

/**
 * @extends {Stream<void>}
 * @implements {api.SessionList}
 */
class SessionList extends Stream {
  /** @type {api.SessionPage | undefined} */
  page;

  /**
   * @param {Gateway} gateway
   * @param {api.SessionQuery} query
   */
  constructor(gateway, query) {
    super(gateway, {
      path: "v1/sessions",
      query: () => ({ ...query, live: 1 }),
      receive: (frame) => void (this.page = JSON.parse(frame.data)),
      change: () => undefined,
    });
  }
}
