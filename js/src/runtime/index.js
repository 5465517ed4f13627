export { GatewayError } from "../gateway.js";
export { modelMessages } from "./aisdk.js";
export { serve } from "./serve.js";
