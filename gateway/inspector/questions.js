// The fields of a question, and the value that they make: see "Answers" in docs/ui.md.
/** @import { Action, Json } from "../../js/types/index.js" */
/** @import { Fields } from "./fields.js" */
import { h } from "./dom.js";
import { FieldError, record } from "./fields.js";
import { items, members, pretty, text } from "./format.js";
import { schemaForm } from "./schema-form.js";

let groups = 0;

/**
 * Returns undefined if the action is an approval.
 * @param {Action} action
 * @returns {Fields | undefined}
 */
export function questionFields({ actionType, request: payload, title }) {
  const request = members(payload);
  if (actionType === "tool_confirmation") return undefined;
  const questions = items(request.questions ?? members(request.input).questions).map(members);
  if (questions.length > 0) {
    return record(questions.map((question) => [wording(question), choice(question, wording(question))]));
  }
  const asked = wording(request) || title;
  const schema = members(request.responseSchema ?? request.requested_schema);
  if (Object.keys(schema).length > 0) return schemaForm(schema, asked);
  return actionType === "ask_user" || items(request.options).length > 0 ? choice(request, asked) : undefined;
}

/** @param {Record<string, Json>} question */
const wording = (question) => text(question.question) || text(question.prompt) || text(question.text) || text(question.message);

/**
 * Options to pick from, and a line for an answer in the person's own words.
 * @param {Record<string, Json>} question
 * @param {string} asked
 * @returns {Fields}
 */
function choice({ options, multiSelect }, asked) {
  const name = `choice-${groups++}`;
  const offered = items(options).map((option) => {
    const label = text(members(option).label) || pretty(option);
    const input = h("input", { type: multiSelect ? "checkbox" : "radio", name, value: label });
    input.addEventListener("change", () => multiSelect || !input.checked || (own.value = ""));
    const description = h("span", "aside", text(members(option).description));
    return { input, el: h("label", "option", input, h("span", "", h("strong", "", label), description)) };
  });
  const hint = offered.length > 0 ? "Something else" : "Your answer";
  const own = h("input", { type: "text", class: "field", placeholder: hint, "aria-label": `${hint}: ${asked}` });
  own.addEventListener("input", () => multiSelect || offered.forEach(({ input }) => (input.checked = false)));
  return {
    el: h("fieldset", "", h("legend", "", asked), ...offered.map((option) => option.el), own),
    read() {
      const picked = [...offered.filter(({ input }) => input.checked).map(({ input }) => input.value), own.value.trim()].filter(Boolean);
      if (picked.length === 0) throw new FieldError(offered[0]?.input ?? own, `"${asked}" has no answer yet.`);
      return multiSelect ? picked : picked[0];
    },
  };
}
