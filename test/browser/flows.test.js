// The inspector's main flows in Firefox, and behind nginx. Playwright cannot drive a stock Firefox, so this uses Puppeteer.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import puppeteer from "puppeteer-core";
import { approval, delta, form, prompt, tool } from "./events.js";
import { background, eventually, freeAddress, patience, serve, tempDir } from "./harness.js";

const service = await serve();

/** Starts nginx with its default settings in front of the gateway, and returns its URL. */
async function nginx() {
  const [dir, address] = [tempDir(), freeAddress()];
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path tmp;`).join(" ");
  writeFileSync(join(dir, "nginx.conf"), `daemon off; master_process off; pid nginx.pid; events {}
    http { access_log off; ${paths} server { listen ${address}; location / { proxy_pass ${service.url}; } } }`);
  background(process.env.TEST_NGINX, ["-p", dir, "-c", "nginx.conf", "-e", "stderr"]);
  await eventually(async () => (await fetch(`http://${address}/readyz`)).ok);
  return `http://${address}`;
}
const proxy = await nginx();

async function mainFlows(browser, url, id) {
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.setDefaultTimeout(patience);
  await page.setViewport({ width: 1280, height: 800 });
  const sees = (selector, text) => eventually(async () => {
    const texts = await page.$$eval(selector, (found) => found.map((el) => el.textContent));
    assert.ok(texts.some((shown) => shown.includes(text)), `no ${selector} has "${text}": ${texts}`);
  });
  const click = (selector, text) => page.locator(text ? `${selector}::-p-text(${text})` : selector).click();
  const answer = (at) => eventually(async () => (await service.snapshot(id)).state.actions[at].answer ?? false);

  await service.publish(id, prompt("t", "Ship it"), tool("c", "Read", { path: "notes.txt" }, "a needle"));
  await page.goto(url);
  await page.locator("input[type=search]").fill(id);
  await page.keyboard.press("Enter");
  await sees(".prompt", "Ship it");
  await service.publish(id, delta("m", "Some **bo"));
  await sees(".reply", "Some **bo");
  await service.publish(id, delta("m", "ld** words"), approval("a", "d", { command: "make deploy" }));
  await sees(".reply strong", "bold");
  await click(".request button", "Allow");
  assert.equal((await answer(0)).decision, "allow");

  await service.publish(id, form("q", { dryRun: { type: "boolean", default: true }, replicas: { type: "integer", minimum: 1 } }));
  await page.locator(".request input[type=number]").fill("3");
  await page.locator(".composer textarea").fill("And then?");
  await page.reload();
  await click(".request button", "Send answer");
  assert.deepEqual((await answer(1)).value, { dryRun: true, replicas: 3 });
  await click('[aria-label="Send"]');
  await sees(".prompt", "And then?");

  await click('[aria-label="Search this session"]');
  await page.locator('[aria-label="Text to find"]').fill("needle");
  await click(".matches a");
  await sees(".tool[aria-current]", "notes.txt");
  await sees(".raw-event", '"tool.started"');
  await click(".details a", "Show in waterfall");
  await sees("[aria-selected=true]", "notes.txt");
  await click(".details a", "Show in timeline");
  await sees(".entry[aria-current]", "notes.txt");
  await click(".side-link");
  await sees(".badge", "Ready");
  assert.deepEqual(faults, []);
  await page.close();
}

test("the main flows work in Firefox, directly and behind nginx", async (t) => {
  const browser = await puppeteer.launch({ browser: "firefox", executablePath: process.env.TEST_FIREFOX, timeout: patience });
  t.after(() => browser.close());
  await mainFlows(browser, service.url, "firefox");
  await mainFlows(browser, proxy, "proxied/in firefox");
});

test("the main flows work in Chromium behind nginx", async (t) => {
  // Chromium's sandbox refuses to run as root, which CI is.
  const browser = await puppeteer.launch({ executablePath: process.env.TEST_CHROMIUM, args: ["--no-sandbox"], timeout: patience });
  t.after(() => browser.close());
  await mainFlows(browser, proxy, "proxied/in chromium");
});
