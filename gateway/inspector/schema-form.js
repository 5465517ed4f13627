// A form for a JSON Schema. What has no plain control, such as a list of objects, is written as JSON.
/** @import { Json } from "../../js/types/index.js" */
/** @import { Child } from "./dom.js" */
/** @import { Fields } from "./fields.js" */
import { h } from "./dom.js";
import { FieldError, record } from "./fields.js";
import { items, members, pretty, text } from "./format.js";

/** @typedef {Record<string, Json>} Schema */

/**
 * @typedef {object} Slot A value that the form asks for.
 * @property {Schema} schema
 * @property {string} label
 * @property {boolean} required Whether it must have a value other than null.
 * @property {null | undefined} blank What it gives when it is left empty.
 * @property {Json | undefined} initial
 * @property {(schema: Json | undefined, label: string, required: boolean, initial?: Json) => Fields} child
 */

// A schema may refer to itself. Past these bounds, values are written as JSON.
const maxDepth = 6;
const maxFields = 300;

/** @type {Map<Json | undefined, string>} */
const inputTypes = new Map([["email", "email"], ["uri", "url"], ["url", "url"], ["date", "date"], ["password", "password"]]);

/** @type {Map<Json | undefined, [RegExp, string]>} The formats that no type of input checks. */
const formats = new Map([
  ["date-time", [/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/i, "a time such as 2030-01-31T09:00:00Z"]],
  ["uuid", [/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i, "a UUID"]],
]);

/**
 * @param {Schema} root
 * @param {string} asked
 */
export function schemaForm(root, asked) {
  let count = 0;
  /** @type {(depth: number) => Slot["child"]} */
  const atDepth = (depth) => (given, label, required, initial) => {
    const { schema, nullable } = simplify(members(given), root);
    const slot = {
      schema, label: depth > 0 ? text(schema.title) || label : label, required: required && !nullable, blank: required ? null : undefined,
      initial: initial ?? schema.default, child: atDepth(depth + 1),
    };
    return (depth > maxDepth || ++count > maxFields ? json : controlFor(schema))(slot);
  };
  return atDepth(0)(root, asked, true);
}

/**
 * Follows a local `$ref`, merges `allOf`, and takes null out of the alternatives.
 * @type {(given: Schema, root: Schema, depth?: number) => {schema: Schema, nullable: boolean}}
 */
function simplify(given, root, depth = 0) {
  const { $ref, allOf, anyOf, oneOf, ...own } = given;
  const alternatives = items(oneOf ?? anyOf).map(members);
  const real = alternatives.filter(({ type }) => type !== "null");
  const types = [own.type].flat();
  let nullable = real.length < alternatives.length || types.includes("null") || items(own.enum).includes(null) || own.nullable === true;
  const steps = text($ref).startsWith("#") ? text($ref).split("/").slice(1) : undefined;
  const target = steps?.reduce((schema, step) => members(schema[step.replaceAll("~1", "/").replaceAll("~0", "~")]), root);
  const parts = [...(target ? [target] : []), ...items(allOf).slice(0, 8).map(members), ...(real.length === 1 ? real : [])];
  /** @type {Schema} */
  let schema = {};
  for (const part of depth < 3 ? parts : []) {
    const inner = simplify(part, root, depth + 1);
    nullable ||= inner.nullable;
    schema = merge(schema, inner.schema);
  }
  schema = merge(schema, own);
  const named = types.filter((type) => type && type !== "null");
  if (named.length === 1) schema.type = named[0];
  if (real.length > 1) schema.oneOf = real;
  return { schema, nullable };
}

/** @type {(a: Schema, b: Schema) => Schema} */
function merge(a, b) {
  const both = { ...a, ...b, required: [...items(a.required), ...items(b.required)] };
  return a.properties && b.properties ? { ...both, properties: { ...members(a.properties), ...members(b.properties) } } : both;
}

/** @type {(schema: Schema) => (slot: Slot) => Fields} */
function controlFor(schema) {
  if (optionsOf(schema)) return "const" in schema ? constant : select;
  if (schema.oneOf) return variants;
  if (schema.type === "boolean") return checkbox;
  if (schema.type === "array") return list;
  // An object that names no properties is a plain confirmation, unless it asks for any that the person likes.
  if (schema.properties || (schema.type === "object" && !schema.additionalProperties)) return group;
  return isScalar(schema) ? line : json;
}

/** @param {Schema} schema */
const isScalar = ({ type }) => type === "string" || type === "number" || type === "integer";

/**
 * Returns the values that a schema allows, if it lists them.
 * @type {(schema: Schema) => {value: Json, title: string}[] | undefined}
 */
function optionsOf(schema) {
  if ("const" in schema) return [{ value: schema.const, title: text(schema.title) || pretty(schema.const) }];
  if (schema.enum) {
    return items(schema.enum).map((value, i) => ({ value, title: text(items(schema.enumNames)[i]) || pretty(value) })).filter(({ value }) => value !== null);
  }
  const alternatives = items(schema.oneOf).map((alternative) => optionsOf(members(alternative)));
  return alternatives.length > 0 && alternatives.every(Boolean) ? alternatives.flatMap((options) => options ?? []) : undefined;
}

/** @type {(a: Json | undefined, b: Json | undefined) => boolean} */
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** @type {(slot: Slot) => Child[]} */
const caption = ({ label, required }) => [label, required && h("span", "required", " (required)")];

/** @type {(slot: Slot, more?: string) => Child} */
function help({ schema }, more) {
  const says = [text(schema.description), more].filter(Boolean).join(" ");
  return says && h("span", "aside", says);
}

/** @type {(slot: Slot, control: HTMLElement, more?: string) => HTMLElement} */
const labelled = (slot, control, more) => h("label", "labelled", h("span", "", caption(slot)), control, help(slot, more));

/** @type {(slot: Slot, control: HTMLElement, problem: string) => never} */
function refuse({ label }, control, problem) {
  throw new FieldError(control, `"${label}" ${problem}.`);
}

/** @type {(slot: Slot, control: HTMLElement) => null | undefined} */
const leftEmpty = (slot, control) => (slot.required ? refuse(slot, control, "is required") : slot.blank);

/** @type {(slot: Slot) => Fields} */
const constant = (slot) => (slot.required ? { el: h("span", { hidden: true }), read: () => slot.schema.const } : select(slot));

/** @type {(slot: Slot) => Fields} */
function checkbox(slot) {
  const box = h("input", { type: "checkbox", checked: slot.initial === true });
  return { el: h("label", "option", box, h("span", "", h("strong", "", slot.label), help(slot))), read: () => box.checked };
}

/** @type {(slot: Slot) => Fields} */
function select(slot) {
  const options = optionsOf(slot.schema) ?? [];
  const control = h("select", { class: "field", required: slot.required }, h("option", { value: "" }),
    options.map(({ value, title }, i) => h("option", { value: i, selected: same(value, slot.initial) }, title)));
  return { el: labelled(slot, control), read: () => (control.value ? options[Number(control.value)].value : leftEmpty(slot, control)) };
}

/**
 * A choice between schemas, and the fields of the chosen one.
 * @type {(slot: Slot) => Fields}
 */
function variants(slot) {
  const { oneOf, properties, required, type } = slot.schema;
  const kinds = items(oneOf).map(members).map((schema, i) => {
    const tag = Object.values(members(schema.properties)).map((property) => members(property).const).find(text);
    const title = text(schema.title) || text(tag) || text(schema.$ref).split("/").pop() || `${text(schema.type) || "option"} ${i + 1}`;
    const shared = { ...(type && { type }), ...(properties && { properties, required }) };
    return { title, fields: slot.child({ allOf: [shared, schema] }, title, true) };
  });
  const onchange = () => kinds.forEach(({ fields }, i) => (fields.el.hidden = control.value !== String(i)));
  const control = h("select", { class: "field", required: slot.required, onchange }, h("option", { value: "" }),
    kinds.map(({ title }, i) => h("option", { value: i }, title)));
  return {
    el: h("div", "questions", labelled(slot, control), kinds.map(({ fields }) => fields.el)),
    read: () => (control.value ? kinds[Number(control.value)].fields.read() : leftEmpty(slot, control)),
  };
}

/**
 * An object. One that is optional is asked for only if its box is ticked, since only then are its members required.
 * @type {(slot: Slot) => Fields}
 */
function group(slot) {
  const { properties, required } = slot.schema;
  const inner = record(Object.entries(members(properties)).map(([name, schema]) =>
    [name, slot.child(schema, name, items(required).includes(name), members(slot.initial)[name])]));
  if (slot.required) return { el: h("fieldset", "", h("legend", "", slot.label), help(slot), inner.el), read: inner.read };
  /** @type {HTMLInputElement} */
  const given = h("input", { type: "checkbox", checked: Boolean(slot.initial), onchange: () => (inner.el.hidden = !given.checked) });
  return {
    el: h("fieldset", "", h("legend", "", h("label", "check", given, slot.label)), help(slot), inner.el),
    read: () => (given.checked ? inner.read() : slot.blank),
  };
}

/** @type {(slot: Slot) => Fields} */
function list(slot) {
  const item = members(slot.schema.items);
  const options = optionsOf({ ...item, ...(item.anyOf && { oneOf: item.anyOf }) });
  if (!options && !isScalar(item)) return json(slot);
  const initial = items(slot.initial);
  const boxes = options?.map(({ value }) => h("input", { type: "checkbox", checked: initial.some((chosen) => same(chosen, value)) })) ?? [];
  const lines = h("textarea", { class: "field", rows: 2 }, initial.map(pretty).join("\n"));
  const control = boxes[0] ?? lines;
  return {
    el: options
      ? h("fieldset", "", h("legend", "", caption(slot)), help(slot), options.map(({ title }, i) => h("label", "option", boxes[i], h("strong", "", title))))
      : labelled(slot, lines, "One on each line."),
    read() {
      const values = options
        ? options.filter((_, i) => boxes[i].checked).map(({ value }) => value)
        : lines.value.split("\n").filter((entry) => entry.trim()).map((entry) => scalar({ ...slot, schema: item }, lines, entry));
      const { minItems = 0, maxItems = Infinity, uniqueItems } = slot.schema;
      // Leaving it out would bring back a default that the person has just cleared.
      if (values.length === 0 && !slot.required && initial.length === 0) return slot.blank;
      if (values.length < Number(minItems)) refuse(slot, control, `needs at least ${minItems}`);
      if (values.length > Number(maxItems)) refuse(slot, control, `takes at most ${maxItems}`);
      if (uniqueItems && new Set(values).size < values.length) refuse(slot, control, "has a value twice");
      return values;
    },
  };
}

/** @type {(slot: Slot) => Fields} */
function line(slot) {
  const { type, format } = slot.schema;
  const kind = type === "string" ? (inputTypes.get(format) ?? "text") : "number";
  const input = h("input", { class: "field", type: kind, step: type === "number" && "any", required: slot.required, value: pretty(slot.initial ?? "") });
  function read() {
    if (input.validity.badInput) refuse(slot, input, `must be a ${kind}`);
    return input.value === "" ? leftEmpty(slot, input) : scalar(slot, input, input.value);
  }
  return { el: labelled(slot, input), read };
}

/**
 * Returns what was typed as a string or a number, if it meets the schema.
 * @type {(slot: Slot, control: HTMLElement, typed: string) => Json}
 */
function scalar(slot, control, typed) {
  const { schema } = slot;
  /** @type {(keyword: string, holds: (bound: number) => boolean, words: string, unit?: string) => void} */
  const check = (keyword, holds, words, unit = "") => {
    const bound = schema[keyword];
    if (typeof bound === "number" && !holds(bound)) refuse(slot, control, `must be ${words} ${bound}${unit}`);
  };
  if (schema.type !== "string") {
    const n = Number(typed);
    if (!(schema.type === "integer" ? Number.isSafeInteger(n) : Number.isFinite(n))) refuse(slot, control, `must be a ${schema.type === "integer" ? "whole " : ""}number`);
    check("minimum", (bound) => n >= bound, "at least");
    check("maximum", (bound) => n <= bound, "at most");
    check("exclusiveMinimum", (bound) => n > bound, "more than");
    check("exclusiveMaximum", (bound) => n < bound, "less than");
    check("multipleOf", (bound) => Math.abs(n / bound - Math.round(n / bound)) < 1e-9, "a multiple of");
    return n;
  }
  const { length } = [...typed];
  check("minLength", (bound) => length >= bound, "at least", " characters long");
  check("maxLength", (bound) => length <= bound, "at most", " characters long");
  const probe = h("input", { type: inputTypes.get(schema.format) ?? "text", value: typed, required: true });
  if (!probe.validity.valid) refuse(slot, control, `must be a valid ${probe.type === "url" ? "URL" : probe.type}`);
  const [shape, example] = formats.get(schema.format) ?? [];
  if (shape && !shape.test(typed)) refuse(slot, control, `must be ${example}`);
  if (!matches(text(schema.pattern), typed)) refuse(slot, control, `must match ${schema.pattern}`);
  return typed;
}

/** @type {(pattern: string, typed: string) => boolean} */
function matches(pattern, typed) {
  try {
    return new RegExp(pattern, "u").test(typed);
  } catch {
    // The pattern is in a dialect that the browser lacks, so the runtime must judge the value.
    return true;
  }
}

/** @type {(slot: Slot) => Fields} */
function json(slot) {
  const input = h("textarea", { class: "field", rows: 2, required: slot.required }, JSON.stringify(slot.initial));
  function read() {
    if (input.value.trim() === "") return leftEmpty(slot, input);
    let value;
    try {
      value = JSON.parse(input.value);
    } catch {
      refuse(slot, input, "must be valid JSON");
    }
    const { type } = slot.schema;
    if ((type === "array" && value !== items(value)) || (type === "object" && value !== members(value))) refuse(slot, input, `must be a JSON ${type}`);
    return value;
  }
  return { el: labelled(slot, input, "Write it as JSON."), read };
}
