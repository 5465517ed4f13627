import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { turns } from "./events.js";
import { random, serve, tempDir } from "./harness.js";

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

test("the packed client installs, compiles in a strict TypeScript project, and runs", async () => {
  const service = await serve();
  await service.publish("packed", turns(0, 8, random(1)));
  const snapshot = await service.snapshot("packed");

  const cwd = tempDir();
  const run = (program, ...args) =>
    promisify(execFile)(program, args, { cwd }).then(({ stdout }) => stdout, (error) => assert.fail(`${error.message}${error.stdout}`));
  writeFileSync(join(cwd, "package.json"), '{"type": "module"}');
  const tarball = (await run("npm", "pack", "--silent", path("../../js"))).trim();
  await run("npm", "install", "--offline", "--no-audit", `./${tarball}`);
  assert.deepEqual(readdirSync(join(cwd, "node_modules/agentfold")).sort(), ["LICENSE", "README.md", "package.json", "src", "types"]);
  symlinkSync(path("../node_modules/@nats-io"), join(cwd, "node_modules/@nats-io"));

  writeFileSync(join(cwd, "app.ts"), `
    import type { KV } from "@nats-io/kv";
    import { connect, GatewayError, readSnapshot, sessionKey, watchSnapshot } from "agentfold";
    import type { Part, Snapshot } from "agentfold";

    // A member that the server sends and the declarations lack is an error here.
    export const real: Snapshot = ${JSON.stringify(snapshot)};
    export const direct = (kv: KV) => [readSnapshot(kv, "a"), watchSnapshot(kv, "a"), sessionKey("a"), GatewayError];

    const session = connect({ url: ${JSON.stringify(service.url)} }).session("packed");
    await session.loadAll();
    const parts: readonly Part[] = session.state.messages;
    // @ts-expect-error A tool has no text.
    session.row("tools", 1)?.text;
    console.log(parts.length);
    session.close();
  `);
  await run(path("../node_modules/.bin/tsc"), "--strict", "--target", "es2022", "--module", "nodenext", "--lib", "esnext,dom", "app.ts");
  assert.equal(Number(await run(process.execPath, "app.js")), snapshot.state.messages.length);
});
