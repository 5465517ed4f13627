import assert from "node:assert/strict";
import { test } from "node:test";
import { delta, message } from "../events.js";
import { eventually, inspectorUrl, open, profile } from "../harness.js";
import { service } from "./page.js";

const total = 10_000;

/** Returns the texts in the document, and the top of each that is on the screen. */
const look = (page) => page.evaluate(() => {
  const { top, bottom } = document.querySelector(".feed-scroller").getBoundingClientRect();
  const rows = [...document.querySelectorAll(".reply")].map((el) => ({ text: el.querySelector(".text").textContent, box: el.getBoundingClientRect() }));
  const visible = rows.filter(({ box }) => box.bottom > top && box.top < bottom);
  return { held: rows.map((row) => row.text), visible: Object.fromEntries(visible.map((row) => [row.text, Math.round(row.box.top)])) };
});

const onScreen = (page, text) => eventually(async () => text in (await look(page)).visible);

function assertSmallAndInOrder(held) {
  assert.ok(held.length <= 200, `${held.length} rows are in the document`);
  const numbers = held.map((text) => parseInt(text.slice("Message ".length), 10));
  assert.deepEqual(numbers, numbers.map((_, i) => numbers[0] + i));
}

test("10,000 messages: a small document, older pages on scroll, and a reader who keeps their place", async (t) => {
  await service.publish("long", Array.from({ length: total }, (_, n) => message(`m${n}`, `Message ${n}`)));
  await service.snapshot("long");
  const page = await (await profile(t)).newPage();
  let pages = 0;
  page.on("request", (request) => (pages += request.url().includes("/pages/")));
  await page.goto(inspectorUrl(service, "long"));
  await onScreen(page, `Message ${total - 1}`);
  assert.ok(pages <= 3, `the first screen took ${pages} pages`);

  // At the end, the view follows what comes.
  await service.publish("long", Array.from({ length: 30 }, (_, n) => delta(`n${n}`, `Message ${total + n}`)));
  await onScreen(page, `Message ${total + 29}`);

  // Going up, a row moves by what was scrolled and no more, whatever is loaded or dropped around it.
  const scroller = page.getByRole("region", { name: "Transcript" });
  const settle = () => page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
  for (let step = 0; step < 40; step++) {
    const [[text, top]] = Object.entries((await look(page)).visible);
    await eventually(() => scroller.evaluate((el) => el.scrollTop >= 400));
    await scroller.evaluate((el) => el.scrollBy(0, -400));
    await settle();
    const { held, visible } = await look(page);
    assert.ok(Math.abs(visible[text] - top - 400) <= 2, `${text} moved from ${top} to ${visible[text]}`);
    assertSmallAndInOrder(held);
  }
  const place = (await look(page)).visible;
  await service.publish("long", delta("last", `Message ${total + 30}`));
  await page.getByText("10,031 events").waitFor();
  await settle();
  assert.deepEqual((await look(page)).visible, place);

  await eventually(async () => {
    await scroller.press("Home");
    return "Message 0" in (await look(page)).visible;
  });
  assertSmallAndInOrder((await look(page)).held);
  await page.getByRole("button", { name: "Latest" }).click();
  await onScreen(page, `Message ${total + 30}`);
  assertSmallAndInOrder((await look(page)).held);

  await page.getByRole("link", { name: "Timeline" }).click();
  await page.locator(".entry").last().getByText("model.delta").waitFor();
  assert.ok((await page.locator(".entry").count()) <= 200);
});

test("a text whose beginning is in older pages is shown whole", async (t) => {
  let text = "";
  for (let n = 0; n < 12; n++) {
    const more = `${n}:${"語".repeat(3000)}`;
    text += more;
    await service.publish("essay", delta("m", more));
    await service.snapshot("essay");
  }
  const page = await open(await profile(t), inspectorUrl(service, "essay"));
  await eventually(async () => (await page.locator(".reply .text").textContent()) === text);
});
