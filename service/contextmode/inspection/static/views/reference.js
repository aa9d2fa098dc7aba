import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, card, code, empty, header, searchBox } from "../parts.js";

const TONES = { get: "good", post: "accent", delete: "bad" };

export default async function reference() {
  const schema = await get("schema/openapi.json");
  const operations = Object.entries(schema.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })));
  const list = h(".stack");
  function show(search = "") {
    const matches = ({ method, path, description }) => `${method} ${path} ${description}`.toLowerCase().includes(search.toLowerCase());
    const groups = [...Map.groupBy(operations.filter(matches), ({ tags }) => tags?.[0] ?? "general")];
    const group = ([tag, some]) => card(tag[0].toUpperCase() + tag.slice(1), h("ul.rows", some.map((each) => route(each, schema))));
    fill(list, groups.length > 0 ? groups.map(group) : card(null, empty("No route matches")));
  }
  show();
  const about = [`Version ${schema.info.version}. Programs get this as OpenAPI from `, code("/schema/openapi.json"), ". Errors are ", code("application/problem+json"), "."];
  return h(".stack", header("API reference", about, searchBox("Search routes", "", show)), list);
}

function route({ method, path, description, parameters = [], requestBody, responses }, schema) {
  const details = h("details.route", h("summary", badge(method.toUpperCase(), TONES[method]), code(path), h("span.muted", marked(description))));
  const content = (title, { content = {} }, asked) => Object.entries(content).map(([type, { schema: shape }]) => [
    h("h3", title, " ", h("span.muted", type)), fields(shape, schema, asked) ?? h("p", code(typeOf(shape, schema))),
  ]);
  const successes = Object.entries(responses).filter(([status]) => status !== "default");
  details.addEventListener("toggle", () => details.append(h(
    ".shapes",
    parameters.length > 0 && [
      h("h3", "Parameters"),
      h("ul.fields", parameters.map((each) => fieldRow(each.name, each.schema, each.required, schema, true, `in the ${each.in}`))),
    ],
    requestBody && content("Body", requestBody, true),
    successes.map(([status, answer]) => (answer.content ? content(`Answer ${status}`, answer) : h("h3", `Answer ${status}, empty`))),
  )), { once: true });
  return h("li", details);
}

const marked = (text = "") => text.split("`").map((part, place) => (place % 2 ? code(part) : part));
const resolved = (shape, schema) => (shape.$ref ? schema.components.schemas[shape.$ref.split("/").at(-1)] : shape);
const choices = (shape) => shape.oneOf ?? shape.anyOf ?? shape.allOf;

function typeOf(given = {}, schema) {
  const shape = resolved(given, schema);
  if (choices(shape)) return choices(shape).map((each) => typeOf(each, schema)).join(" | ");
  if (shape.enum) return shape.enum.map((each) => JSON.stringify(each)).join(" | ");
  if (shape.type === "array") return `list of ${typeOf(shape.items, schema)}`;
  return shape.properties ? shape.title ?? "object" : shape.format ?? [shape.type ?? "any"].flat().join(" | ");
}

/** The object that a shape is, holds, or may be. */
function objectIn(given = {}, schema) {
  const shape = resolved(given, schema);
  if (shape.properties) return shape;
  const inner = choices(shape) ?? [shape.items, shape.additionalProperties].filter((each) => each instanceof Object);
  return inner.map((each) => objectIn(each, schema)).find(Boolean);
}

function fields(shape, schema, asked) {
  const object = objectIn(shape, schema);
  const row = ([name, inner]) => fieldRow(name, inner, asked && object.required?.includes(name), schema, asked);
  return object && h("ul.fields", Object.entries(object.properties).map(row));
}

function fieldRow(name, shape, required, schema, asked, place) {
  const notes = [place, required && "required", shape.default != null && `default ${JSON.stringify(shape.default)}`, shape.description];
  const line = [h("code.name", name), " ", h("span.type", typeOf(shape, schema)), " ", h("span.muted", notes.filter(Boolean).join(" · "))];
  if (!objectIn(shape, schema)) return h("li", line);
  const nested = h("details", h("summary", line));
  nested.addEventListener("toggle", () => nested.append(fields(shape, schema, asked)), { once: true });
  return h("li", nested);
}
