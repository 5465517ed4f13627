// The page follows a session through reloads, restarts and pauses.
import assert from "node:assert/strict";
import { test } from "node:test";
import { delta, prompt } from "../events.js";
import { eventually, inspectorUrl, open, profile } from "../harness.js";
import { replies, service, shows } from "./page.js";

test("a reload in mid-sentence and a gateway restart lose and repeat nothing", async (t) => {
  const gateway = await service.gateway();
  const page = await open(await profile(t), inspectorUrl(gateway, "story"));
  await page.getByText("No session has this id").waitFor();
  await service.publish("story", prompt("t", "Tell me"));

  // The words keep coming through all that follows.
  let told = "";
  let telling = true;
  const teller = (async () => {
    for (let n = 0; telling; n++) {
      await service.publish("story", delta("m", `é${n},`));
      told += `é${n},`;
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
  })();
  t.after(() => (telling = false));
  const catchesUp = async () => {
    const wanted = told.length + 10;
    const shown = await eventually(async () => {
      const [text = ""] = await replies(page);
      return text.length >= wanted && text;
    });
    await eventually(() => told.length >= shown.length);
    assert.equal(shown, told.slice(0, shown.length));
  };
  await catchesUp();
  await page.reload();
  await catchesUp();
  await gateway.kill();
  await page.getByText("The connection is lost").waitFor();
  await gateway.start();
  await catchesUp();
  await page.getByText("The connection is lost").waitFor({ state: "hidden" });
  telling = false;
  await teller;
  await shows(page, told);
});

test("a hidden tab holds no stream and catches up, and a deletion empties the page", async (t) => {
  await service.publish("hidden", delta("m", "One"));
  const page = await (await profile(t)).newPage();
  const streams = new Set();
  page.on("request", (request) => request.headers().accept === "text/event-stream" && streams.add(request));
  for (const end of ["requestfailed", "requestfinished"]) page.on(end, (request) => streams.delete(request));
  const hide = (value) => page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);
  await page.goto(inspectorUrl(service, "hidden"));
  await shows(page, "One");
  await eventually(() => streams.size === 2);
  await hide(true);
  await eventually(() => streams.size === 0);
  await service.publish("hidden", delta("m", " two"));
  await hide(false);
  await shows(page, "One two");

  await service.run(["delete", "--yes", "hidden"]);
  await page.getByText("This session was deleted").waitFor();
  await shows(page);
});
