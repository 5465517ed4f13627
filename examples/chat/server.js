// The app's own backend. It serves the page and gives each user a token; all chat traffic goes straight to the gateway.
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const { AGENTFOLD_AUTH_SECRET: secret, GATEWAY: gateway = "http://127.0.0.1:8080", PORT: port = "5173" } = process.env;
if (!secret) throw new Error("set AGENTFOLD_AUTH_SECRET to the gateway's secret");

/** Returns a JWT for the sessions whose ids start with the user's name and a dot. @param {string} user */
const tokenFor = (user) => {
  const claims = { sub: user, prefix: `${user}.`, rights: ["read", "answer", "delete"], exp: Math.floor(Date.now() / 1000) + 12 * 3600 };
  const signed = [{ alg: "HS256", typ: "JWT" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`;
};

const here = fileURLToPath(new URL(".", import.meta.url));
const { outputFiles } = await build({ entryPoints: [join(here, "app.tsx")], bundle: true, write: false, format: "esm", jsx: "automatic" });

createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url ?? "/", "http://localhost");
  /** @param {string} type @param {string | Uint8Array} body */
  const send = (type, body, status = 200) => response.writeHead(status, { "Content-Type": `${type}; charset=utf-8` }).end(body);
  if (pathname === "/app.js") return send("text/javascript", outputFiles[0].contents);
  if (pathname !== "/login") return send("text/html", readFileSync(join(here, "index.html")));
  // This believes any name. A real app takes the user from its own login.
  const user = searchParams.get("user") ?? "";
  if (!/^\w+$/.test(user)) return send("text/plain", "a user's name has only letters and digits", 400);
  return send("application/json", JSON.stringify({ user, gateway, token: tokenFor(user) }));
}).listen(Number(port), "127.0.0.1", () => console.log(`http://127.0.0.1:${port}/?user=guest`));
