// The example chat app, with a pool of two replicas.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { eventually, freeAddress, open, profile, serve, tempDir } from "./harness.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

function start(program, args, env) {
  const child = spawn(program, args, { env: { ...process.env, ...env } });
  after(() => child.kill("SIGKILL"));
  process.on("exit", () => child.kill("SIGKILL"));
  child.output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (child.output += text));
  return child;
}

/** Copies the app, with the packages that "npm install" would give it. */
function install() {
  const app = tempDir();
  cpSync(here("../../examples/chat"), app, { recursive: true, filter: (path) => !path.includes("node_modules") });
  mkdirSync(join(app, "node_modules"));
  const packages = { agentfold: "../../js", ai: "../node_modules/@ai-sdk/react/node_modules/ai" };
  for (const name of ["@ai-sdk", "esbuild", "react", "react-dom"]) packages[name] = `../node_modules/${name}`;
  for (const [name, path] of Object.entries(packages)) symlinkSync(here(path), join(app, "node_modules", name));
  return app;
}

const secret = "0123456789abcdef0123456789abcdef";
const site = `http://${freeAddress()}`;
const service = await serve({ AUTH_SECRET: secret, ALLOWED_ORIGINS: site });
const replicas = [1, 2].map(() => start(process.env.TEST_RUNTIME, ["-lease", "2s"], { AGENTFOLD_NATS_URL: service.nats }));
const server = start(process.execPath, [join(install(), "server.js")], { AGENTFOLD_AUTH_SECRET: secret, GATEWAY: service.url, PORT: new URL(site).port });
await eventually(() => assert.match(server.output, /^http/));

test("a user chats", async (t) => {
  const context = await profile(t);
  const page = await open(context, `${site}/?user=one`);
  let typed = "";
  page.on("dialog", (dialog) => dialog.accept(typed));
  const press = (name) => page.getByRole("button", { name, exact: true }).last().click();
  const texts = () => page.locator("article > p:not(.tool)").allTextContents();
  const titles = () => page.locator("nav a").allTextContents();
  const say = async (text) => {
    await page.getByLabel("Message").fill(text);
    await press("Send");
  };
  /** Waits until the chat is idle and has these texts. A pattern stands for any text that it matches. */
  const shows = (...wanted) =>
    eventually(async () => {
      const shown = await texts();
      assert.deepEqual(shown, wanted.map((text, i) => (text.test?.(shown[i]) ? shown[i] : text)));
      assert.equal(await page.getByRole("log").getAttribute("aria-busy"), "false");
      assert.deepEqual(await page.getByRole("alert").allTextContents(), []);
    });
  const storyBegins = () => eventually(async () => assert.match((await texts()).at(-1), /^Once upon a time the/));
  const imageShows = () => eventually(async () => assert.equal(await page.locator("article img").evaluate((img) => img.naturalWidth), 120));
  const story = `Once upon a time${" the story went on and on,".repeat(12)} until it ended.`;

  const image = await page.screenshot({ clip: { x: 0, y: 0, width: 120, height: 80 } });
  const first = ["look", `You said "look", and I can see 0 earlier messages. I got shot.png, of ${image.length} bytes.`];
  await t.test("attaches an image", async () => {
    await page.getByLabel("Image").setInputFiles({ name: "shot.png", mimeType: "image/png", buffer: image });
    await say("look");
    await shows(...first);
    await page.reload();
    await imageShows();
  });
  await t.test("stops a reply", async () => {
    await shows(...first);
    await say("a story");
    await storyBegins();
    await press("Stop");
    await shows(...first, "a story", /^Once upon(?!.*ended)/);
    assert.match(await page.locator("footer").last().textContent(), /canceled/);
  });
  await t.test("edits and regenerates", async () => {
    typed = "hello";
    await press("Edit");
    await shows(...first, "hello", 'You said "hello", and I can see 2 earlier messages.');
    await page.getByRole("button", { name: "Regenerate" }).first().click();
    await shows(...first);
    assert.equal(replicas.flatMap(({ output }) => output.match(/"look" for one/g) ?? []).length, 2);
  });
  const approved = [...first, "mail hi", "I have sent it."];
  await t.test("approves after a reload", async () => {
    await say("mail hi");
    await page.getByRole("button", { name: "Allow" }).waitFor();
    await page.reload();
    await shows(...first, "mail hi");
    await press("Allow");
    await shows(...approved);
  });
  await t.test("reloads in the middle of a reply", async () => {
    await say("one story");
    await storyBegins();
    await page.reload();
    await shows(...approved, "one story", story);
  });
  const all = [...approved, "one story", story, "last story", story];
  await t.test("loses a replica in the middle of a reply", async () => {
    await say("last story");
    await eventually(async () => (await texts()).length === all.length);
    (await eventually(() => replicas.find(({ output }) => output.includes("last story")) ?? false)).kill("SIGKILL");
    await shows(...all);
    assert.ok(replicas.every(({ output }) => output.includes("last story")));
  });
  await t.test("renames, forks and deletes", async () => {
    typed = "Tales";
    await press("Rename");
    await eventually(async () => assert.deepEqual(await titles(), ["Tales"]));
    const source = page.url();
    await press("Fork");
    await eventually(async () => page.url() !== source && (await titles()).length === 2);
    const fork = page.url();
    await shows(...all);
    if (process.env.TEST_SCREENSHOT) await page.screenshot({ path: process.env.TEST_SCREENSHOT });
    await page.goto(source);
    await page.locator(`nav a[aria-current="true"][href="${new URL(source).hash}"]`).waitFor();
    await press("Delete");
    await eventually(async () => (await titles()).length === 1);
    await shows();
    await page.goto(fork);
    await imageShows();
    await shows(...all);
    await say("bye");
    await shows(...all, "bye", /^You said "bye"/);
  });
  await t.test("keeps its chats from another user", async () => {
    const other = await open(context, page.url().replace("user=one", "user=two"));
    assert.match(await other.getByRole("alert").textContent(), /token/);
    assert.equal(await other.locator("nav a, article").count(), 0);
  });
  await t.test("starts a new chat", async () => {
    await press("New chat");
    await shows();
    await say("hi");
    await shows("hi", 'You said "hi", and I can see 0 earlier messages.');
  });
});
