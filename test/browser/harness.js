// What the browser tests share. browser_test.go runs them, and names the program, Chromium and free addresses.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

/** How long a test waits for a condition: enough for a heavily loaded machine. */
export const patience = Number(process.env.TEST_PATIENCE_MS ?? 90_000);

const addresses = process.env.TEST_ADDRS.split(",");

/** Returns an address that stays free while its server restarts. */
export const freeAddress = () => addresses.pop();

export const tempDir = () => mkdtempSync(join(process.env.TEST_DIR, "t"));

const children = new Set();
let browser;

after(async () => {
  await (await browser)?.close();
  await Promise.all([...children].map((child) => kill(child)));
});
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));
process.on("SIGTERM", () => process.exit(1));

async function kill(child) {
  if (!children.has(child)) return;
  child.kill("SIGKILL");
  await once(child, "exit");
}

/** Waits until `check` throws nothing and does not return false. */
export async function eventually(check) {
  for (const deadline = Date.now() + patience; ; await sleep(25)) {
    try {
      const result = await check();
      assert.notEqual(result, false, `never true: ${check}`);
      return result;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

const environment = (settings) => ({
  ...process.env,
  ...Object.fromEntries(Object.entries(settings).map(([name, value]) => [`AGENTFOLD_${name}`, value])),
});

/** A running agentfold with a gateway. */
class Service {
  constructor(args, settings) {
    this.args = args;
    this.settings = settings;
  }

  async start() {
    const child = (this.child = spawn(process.env.TEST_AGENTFOLD, this.args, { env: environment(this.settings) }));
    children.add(child);
    child.on("exit", () => children.delete(child));
    this.output = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (this.output += text));
    await eventually(async () => {
      this.url = this.args[0] === "serve" ? /HTTP +(http:\S+)\s/.exec(this.output)?.[1] : `http://${this.settings.HTTP_ADDR}`;
      this.nats = this.settings.NATS_URL ?? /NATS +(\S+)\s/.exec(this.output)?.[1];
      assert.ok(this.url && this.nats && (await fetch(`${this.url}/readyz`)).ok, this.output);
    });
    return this;
  }

  kill() {
    return kill(this.child);
  }

  /** Suspends the process, as a hung machine would, until the test ends or the returned function is called. */
  freeze(t) {
    const thaw = () => this.child.kill("SIGCONT");
    this.child.kill("SIGSTOP");
    t.after(thaw);
    return thaw;
  }

  /** Starts another gateway on the same NATS server. */
  gateway() {
    return new Service(["gateway"], { NATS_URL: this.nats, HTTP_ADDR: freeAddress() }).start();
  }

  /** Runs a command against the same NATS server, and returns its output. */
  async run(args, input = "") {
    const env = environment({ ...this.settings, NATS_URL: this.nats, NATS_WS_LISTEN: "", NATS_WS_ORIGINS: "" });
    const running = promisify(execFile)(process.env.TEST_AGENTFOLD, args, { env, maxBuffer: 1 << 30 });
    running.child.stdin.on("error", () => {}).end(input); // a command that reads nothing may be gone already; its exit code tells
    return (await running).stdout;
  }

  /** Publishes events, which get ids unless they have them. */
  async publish(id, ...events) {
    const lines = events.flat().map((event) => JSON.stringify({ eventId: `e#${++published}`, ...event }));
    for (let at = 0; at < lines.length; at += 500) {
      const response = await fetch(`${this.url}/v1/sessions/${encodeURIComponent(id)}/events`, {
        method: "POST",
        headers: { "Content-Type": "application/json", ...(this.token && { Authorization: `Bearer ${this.token}` }) },
        body: `[${lines.slice(at, at + 500)}]`,
      });
      const answer = await response.text();
      assert.ok(response.ok, answer);
    }
  }

  /** Returns the whole snapshot, once it holds all that was published. */
  async snapshot(id) {
    return JSON.parse(await this.run(["get", "--json", id]));
  }
}

let published = 0;

export function serve(settings = {}, ...args) {
  return new Service(["serve", ...args], { HTTP_ADDR: "127.0.0.1:0", DATA_DIR: tempDir(), ...settings }).start();
}

/** Starts a program that is killed when the tests end. */
export function background(program, args) {
  const child = spawn(program, args, { stdio: "ignore" });
  children.add(child);
  child.on("exit", () => children.delete(child));
}

/** Returns a fresh browser profile. The test fails if one of its pages throws or breaks the content security policy. */
export async function profile(t, options = {}) {
  browser ??= chromium.launch({ executablePath: process.env.TEST_CHROMIUM });
  // Without a GPU, a spinner keeps a core busy.
  const context = await (await browser).newContext({ locale: "en-US", reducedMotion: "reduce", viewport: { width: 1280, height: 800 }, ...options });
  context.setDefaultTimeout(patience);
  const faults = [];
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  return context;
}

export async function open(context, url) {
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

export const inspectorUrl = (service, id, tab = "") => `${service.url}/#/sessions/${encodeURIComponent(id)}${tab && `/${tab}`}`;

/** Returns a seeded source of whole numbers below a bound. */
export function random(seed) {
  return (below) => (seed = (seed * 48271) % 0x7fffffff) % below;
}
