// The inspector's Markdown against the examples of the CommonMark specification, and against micromark for GitHub's extensions.
import assert from "node:assert/strict";
import { test } from "node:test";
import spec from "commonmark-spec";
import { micromark } from "micromark";
import { gfm, gfmHtml } from "micromark-extension-gfm";
import { open, profile } from "../harness.js";
import { service } from "./page.js";

const gfmExamples = [
  "[wiki](https://en.wikipedia.org/wiki/Go_(programming_language)) [`code`](https://a.example 'title') ***both*** __bold__",
  "| a | b |\n| :-- | --: |\n| `x \\| y` | **\\|** |\n| short |\n| 1 | 2 | 3 |\nno pipe\n\nafter",
  "Before\na | b\n:-: | -\n1 | 2\n> quote",
  "| a | b |\n| - |\n| 1 |",
  "| only a head |\n| --- |",
  "- item\n\n  | a |\n  | - |\n  | 1 |",
  "~~gone~~ ~also~ ~~~not~~~ ~~open\n\nshut~~",
  "- [ ] to do\n- [x] done\n  - [X] nested\n- [] not",
  "See www.example.com/a_b. Or (https://example.com/a_(b)), https://example.com/?q=1&hl; and **https://example.com**!",
  "Line one\r\nline two\r\n\r\n```\r\ncode\r\n```\r\n",
];

/** The examples of what the inspector leaves as text or, with GitHub, turns into a link. */
function unsupported({ markdown, html, section }) {
  const rawHtml = micromark(markdown) !== micromark(markdown, { allowDangerousHtml: true });
  const rareEntity = /&(Dcaron|ngE);/.test(markdown);
  const bareAddress = section === "Autolinks" && /https?:/.test(html) && !html.includes("<a");
  return rawHtml || rareEntity || bareAddress;
}

/** Runs in the page. It returns the examples whose structure, text or addresses differ, streamed or whole. */
async function differences(examples) {
  const { Markdown } = await import("/assets/gateway/inspector/markdown/render.js");
  const address = (url) => url.replace(/(%[\da-f]{2})+/gi, (escaped) => decodeURIComponent(escaped));
  function describe(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.parentNode.closest("pre") ? JSON.stringify(node.data) : node.data.replace(/[ \t\n]+/g, " ");
    const inner = [...node.childNodes].map(describe).join("");
    if (node.matches("div, .tight > li > p")) return node.matches("p") ? ` ${inner} ` : inner;
    if (node.matches("img")) return `<link ${address(node.getAttribute("src"))}>Image: ${node.alt || address(node.getAttribute("src"))}</link>`;
    if (node.matches("a, .inert-link")) {
      const url = address(node.getAttribute("href") ?? node.title);
      return `<link ${url}>${inner}</link>${/^(https?|mailto):/.test(url) && !inner.startsWith("Image") ? node.title : ""}`;
    }
    const name = node.dataset.level ? `h${node.dataset.level}` : node.localName;
    const attributes = ["start", "align", "checked"].filter((name) => node.hasAttribute(name)).map((name) => ` ${name}=${node.getAttribute(name)}`);
    return `<${name}${attributes.join("")}>${inner}</${name}>`;
  }
  const tidy = (el) => describe(el).replace(/ *(<\/?(?:p|h\d|li|ul|ol|pre|blockquote|br|hr|t\w+)\b[^>]*>) */g, "$1").trim();
  return examples.flatMap(({ markdown, expected }) => {
    const [whole, streamed] = [new Markdown(), new Markdown()];
    whole.update(markdown);
    for (let i = 0; i <= markdown.length; i++) streamed.update(markdown.slice(0, i));
    const want = tidy(new DOMParser().parseFromString(`<div>${expected}</div>`, "text/html").body.firstChild);
    return [whole, streamed].map(({ el }) => ({ markdown, want, got: tidy(el) })).filter(({ got }) => got !== want).slice(0, 1);
  });
}

test("Markdown agrees with CommonMark and GFM, whether it streams or arrives whole", async (t) => {
  const standard = spec.tests.map(({ markdown, html, section }) => ({ section, markdown: markdown.replaceAll("→", "\t"), html: html.replaceAll("→", "\t") }));
  const supported = standard.filter((example) => !unsupported(example));
  assert.ok(supported.length > 550, `only ${supported.length} examples are left`);
  t.diagnostic(`${supported.length} of the ${standard.length} CommonMark examples`);
  const examples = [
    ...supported.map(({ markdown, html }) => ({ markdown, expected: html })),
    ...gfmExamples.map((markdown) => ({ markdown, expected: micromark(markdown, { extensions: [gfm()], htmlExtensions: [gfmHtml()] }).replaceAll("\r", "") })),
  ];
  // The test parses the expected HTML, which the page's own policy forbids.
  const page = await open(await profile(t, { bypassCSP: true }), service.url);
  assert.deepEqual(await page.evaluate(differences, examples), []);
});

test("unclosed and deeply nested markers stay text, and break nothing", async (t) => {
  const page = await open(await profile(t), service.url);
  const deepest = await page.evaluate(async () => {
    const { Markdown } = await import("/assets/gateway/inspector/markdown/render.js");
    const depth = (el) => 1 + Math.max(0, ...[...el.children].map(depth));
    return ["> ", "- ", "*a ", "[", "![", "[a](", "`a ``", "*_"].map((marker) => {
      const view = new Markdown();
      view.update(`${marker.repeat(1000)}middle${[...marker].reverse().join("").repeat(1000)}`);
      return view.el.textContent.includes("middle") ? depth(view.el) : Infinity;
    });
  });
  assert.ok(deepest.every((levels) => levels < 100), String(deepest));
});
