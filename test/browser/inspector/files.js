// Files in prompts, replies and tools' results.
import assert from "node:assert/strict";
import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { message, pixel } from "../events.js";
import { eventually, inspectorUrl, open, profile, tempDir } from "../harness.js";
import { give, goTo, inspect, press, reads, service, stateOf, withAuthentication } from "./page.js";

const png = { name: "dot.png", mimeType: "image/png", buffer: Buffer.from(pixel.url.split(",")[1], "base64") };
const drawn = (page, row) => eventually(() => page.locator(`${row} img`).evaluate((img) => img.naturalWidth === 1));

test("stored files are fetched with the token, an SVG is only a download, and a file elsewhere only a link", async (t) => {
  const { guarded, mint } = await withAuthentication();
  const drawing = '<svg xmlns="http://www.w3.org/2000/svg"/>';
  const svg = { name: "plan.svg", mediaType: "image/svg+xml", url: `data:image/svg+xml;base64,${btoa(drawing)}` };
  const elsewhere = { name: "far.png", mediaType: "image/png", url: `${service.url}/far.png` };
  await guarded.publish("files.shown",
    { type: "tool.started", toolCallId: "c", payload: { name: "Screenshot" } },
    { type: "tool.result", toolCallId: "c", payload: { output: "Taken", attachments: [pixel] } },
    { type: "model.completed", payload: { text: "Here", attachments: [pixel, svg, elsewhere] } });
  const page = await open(await profile(t), inspectorUrl(guarded, "files.shown"));
  await give(page, await mint("--prefix", "files.", "--rights", "read"));
  await drawn(page, ".reply");
  await page.getByRole("img", { name: "has files" }).click();
  await drawn(page, ".tool");
  assert.equal(await page.getByRole("link", { name: /far.png/ }).getAttribute("href"), elsewhere.url);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: /plan.svg/ }).click()]);
  assert.deepEqual([download.suggestedFilename(), readFileSync(await download.path(), "utf8")], ["plan.svg", drawing]);
  assert.equal(await page.locator(".reply img").count(), 1);
});

test("picked files outlast a refusal and another view, go with the prompt, and stay in its edit", async (t) => {
  await service.publish("attaching", message("m", "Hi"));
  const page = await inspect(t, "attaching");
  const huge = join(tempDir(), "huge.bin");
  writeFileSync(huge, "");
  truncateSync(huge, (64 << 20) + 1);
  await page.getByRole("button", { name: "Attach files" }).waitFor();
  for (const file of [png, huge]) await page.locator("[type=file]").setInputFiles(file);
  await press(page, "Send");
  await page.getByText("huge.bin is larger than the limit").waitFor();
  await goTo(page, "Timeline");
  await goTo(page, "Transcript");
  await press(page, "Remove huge.bin");
  await press(page, "Send");
  await drawn(page, ".prompt");
  await reads(page.locator(".composer .file"), []);

  await press(page, "Edit");
  await page.getByLabel("New text").fill("What is this?");
  await press(page, "Send the edit");
  await reads(page.locator(".prompt .text"), ["What is this?"]);
  const [{ name, mediaType, size }] = (await stateOf("attaching")).messages.at(-1).attachments;
  assert.deepEqual([name, mediaType, size], ["dot.png", "image/png", png.buffer.length]);
});
