// Opens a long session in the inspector and streams into it, for BenchmarkInspector. It prints its figures as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const [executablePath, gateway, session, seconds] = process.argv.slice(2);
const url = `${gateway}/#/sessions/${session}`;
const words = ["The ", "**fold** ", "keeps ", "`state` ", "small, ", "and ", "so ", "on.\n\n", "- one ", "item\n\n"];

const browser = await chromium.launch({ executablePath });
const opens = [];
let page;
// Each profile is new, so nothing is cached. The time runs from the navigation to the first frame that has rows.
for (let run = 0; run < 3; run++) {
  await page?.context().close();
  page = await (await browser.newContext({ viewport: { width: 1280, height: 800 } })).newPage();
  await page.addInitScript(() => {
    const look = () => (document.querySelector(".row") ? setTimeout(() => (globalThis.openedAt = performance.now())) : requestAnimationFrame(look));
    look();
  });
  await page.goto(url);
  opens.push(await (await page.waitForFunction(() => globalThis.openedAt)).jsonValue());
}

await sleep(1000);
await page.evaluate(() => {
  globalThis.longTasks = [];
  new PerformanceObserver((list) => globalThis.longTasks.push(...list.getEntries().map((task) => task.duration))).observe({ type: "longtask" });
});
const tokens = 50 * Number(seconds);
for (let n = 0, start = Date.now(); n <= tokens; n++) {
  await sleep(start + n * 20 - Date.now());
  const event = { eventId: `live#${n + 1}`, type: "model.delta", payload: { messageId: "live", delta: n < tokens ? words[n % words.length] : "Finis" } };
  const response = await fetch(`${gateway}/v1/sessions/${session}/events`, { method: "POST", body: JSON.stringify(event) });
  if (!response.ok) throw new Error(await response.text());
}
await page.waitForFunction(() => document.querySelector(".row:last-child")?.textContent.includes("Finis"));
const longTasks = await page.evaluate(() => globalThis.longTasks);
await browser.close();
console.log(JSON.stringify({ openMs: opens.sort((a, b) => a - b)[1], longTasks: longTasks.length, longestMs: Math.max(0, ...longTasks) }));
