// What the inspector's tests share: one server, and ways to use a page.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { approval, message } from "../events.js";
import { eventually, inspectorUrl, open, profile, serve } from "../harness.js";

export const service = await serve();

export const phone = { viewport: { width: 390, height: 760 }, isMobile: true, hasTouch: true };

export const inspect = async (t, id, tab, options) => open(await profile(t, options), inspectorUrl(service, id, tab));
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const goTo = (page, name) => page.getByRole("link", { name, exact: true }).click();
export const replies = (page) => page.locator(".reply .text").allTextContents();
export const reads = (locator, texts) => eventually(async () => assert.deepEqual(await locator.allTextContents(), texts));
export const shows = (page, ...texts) => reads(page.locator(".reply .text"), texts);
export const lists = (page, ...names) => reads(page.locator(".session-name"), names);
export const focused = (locator) => eventually(() => locator.evaluate((el) => el === document.activeElement));
export const frames = (page) => page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));

export const stateOf = async (id) => (await (await fetch(`${service.url}/v1/sessions/${encodeURIComponent(id)}`)).json()).state;
export const answerOf = (id, at = 0) => eventually(async () => (await stateOf(id)).actions[at].answer ?? false);

/** Waits until nothing covers the start of an element, and it is within the screen. */
export const inView = (locator) => eventually(() => locator.evaluate((el) => {
  const { left, top, width, height } = el.getBoundingClientRect();
  return el.contains(document.elementFromPoint(left + Math.min(width / 2, 40), top + Math.min(height / 2, 12)));
}));

/** Publishes a recording of Claude Code as a session of the same name. It skips the test, and returns false, without one. */
export async function recording(t, name) {
  const file = fileURLToPath(new URL(`../../../../shared/recordings/claude/${name}.jsonl`, import.meta.url));
  if (!existsSync(file) && !process.env.CI) return t.skip(`${file} is missing`) ?? false;
  await service.run(["publish", "--format", "claude", name, file]);
  return true;
}

let authenticated;
export const withAuthentication = () => (authenticated ??= serve({ AUTH_SECRET: "s".repeat(32) }).then(async (guarded) => {
  const mint = async (...args) => (await guarded.run(["token", ...args])).trim();
  guarded.token = await mint("--all", "--rights", "publish");
  for (const id of ["acme.one", "other.one"]) await guarded.publish(id, message("m", `Inside ${id}`), approval("a", "c", {}));
  return { guarded, mint };
}));

export async function give(page, token) {
  await page.getByRole("dialog").getByLabel("Token", { exact: true }).fill(token);
  await Promise.all([page.waitForEvent("load"), press(page, "Use token")]);
}
