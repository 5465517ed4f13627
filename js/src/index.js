export { connect } from "./client.js";
export { GatewayError } from "./gateway.js";
export { readSnapshot, sessionKey, watchSnapshot } from "./kv.js";
