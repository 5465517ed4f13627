// The fields of a question, and the value that they make: see "Answers" in docs/ui.md.
/** @import { Action, Json } from "../../js/types/index.js" */
import { h } from "./dom.js";
import { items, members, pretty, text } from "./format.js";

/** @typedef {{el: HTMLElement, read: () => Json}} Fields `read` throws what is wrong with the answer. */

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
  if (schema.type) return schemaFields(schema, asked, true);
  return actionType === "ask_user" || items(request.options).length > 0 ? choice(request, asked) : undefined;
}

/** @param {Record<string, Json>} question */
const wording = (question) => text(question.question) || text(question.prompt) || text(question.text) || text(question.message);

/**
 * @param {[string, Fields][]} fields
 * @returns {Fields}
 */
function record(fields) {
  return {
    el: h("div", "questions", ...fields.map(([, field]) => field.el)),
    read: () => Object.fromEntries(fields.map(([name, field]) => [name, field.read()]).filter(([, value]) => value !== null)),
  };
}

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
    input.addEventListener("change", () => multiSelect || (own.value = ""));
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
      if (picked.length === 0) throw new Error(`"${asked}" has no answer yet.`);
      return multiSelect ? picked : picked[0];
    },
  };
}

/**
 * Fields for a JSON Schema. What has no plain control is written as JSON.
 * @param {Record<string, Json>} schema
 * @param {string} label
 * @param {boolean} required
 * @returns {Fields}
 */
function schemaFields(schema, label, required) {
  const properties = Object.entries(members(schema.properties));
  if (properties.length > 0) {
    const { el, read } = record(properties.map(([name, property]) => {
      const field = schemaFields(members(property), text(members(property).title) || name, items(schema.required).includes(name));
      return [name, field];
    }));
    return { el: h("fieldset", "", h("legend", "", label), el), read };
  }
  if (schema.type === "boolean") {
    const box = h("input", { type: "checkbox" });
    return { el: h("label", "option", box, h("strong", "", label)), read: () => box.checked };
  }
  const values = items(schema.enum);
  if (values.length > 0) {
    const select = h("select", { class: "field", required }, h("option"), ...values.map((value) => h("option", "", pretty(value))));
    return { el: h("label", "labelled", label, select), read: () => values[select.selectedIndex - 1] ?? null };
  }
  const numeric = schema.type === "number" || schema.type === "integer";
  const placeholder = numeric || schema.type === "string" ? text(schema.description) : "JSON";
  const input = h("input", { class: "field", type: numeric ? "number" : "text", step: schema.type === "number" && "any", placeholder, required });
  const read = () => {
    if (input.value === "") return null;
    return numeric ? input.valueAsNumber : schema.type === "string" ? input.value : JSON.parse(input.value);
  };
  return { el: h("label", "labelled", label, input), read };
}
