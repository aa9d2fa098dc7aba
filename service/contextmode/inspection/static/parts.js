// The pieces that views are made of.

import { access } from "./api.js";
import { debounced, fill, h } from "./dom.js";
import { percent } from "./format.js";

export const PAGE = 25;
const LONG_TEXT = 420;

export function header(title, subtitle, ...actions) {
  return h("header.page", h("div", h("h1", title), h("p.muted", subtitle)), h(".actions", actions));
}

export function card(title, ...content) {
  const [name, ...extras] = [title].flat();
  return h("section.card", name && h("header", h("h2", name), extras), content);
}

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const code = (text) => h("code", text);
export const empty = (title, ...advice) => h(".empty", h("strong", title), h("p", advice));
export const failure = (error) => h(".notice.bad", { role: "alert" }, error.message);
export const field = (label, control) => h("label.field", h("span", label), control);

export function stat(label, value, note) {
  return h(".stat", h("span.muted", label), h("strong", value), h("small.muted", note));
}

export function meter(share, text = percent(share)) {
  const filled = h("i", { vars: { size: Math.max(0, Math.min(1, share)) } });
  return h("span.meter", h("span", { "aria-hidden": "true" }, filled), text);
}

export function select(options, chosen, attributes = {}) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, options.map(option));
}

export function searchBox(label, value, changed) {
  const box = h("input", { type: "search", placeholder: label, "aria-label": label, value });
  const report = debounced(() => box.isConnected && changed(box.value.trim()));
  box.addEventListener("input", report);
  return box;
}

/** Stored text. A long one is folded. */
export function prose(text) {
  const block = h(".prose", { dir: "auto" }, text);
  if (text.length < LONG_TEXT && text.split("\n").length < 7) return block;
  block.classList.add("folded");
  const toggle = h("button.quiet", { type: "button", "aria-expanded": "false" }, "Show all");
  toggle.addEventListener("click", () => {
    const folded = block.classList.toggle("folded");
    toggle.textContent = folded ? "Show all" : "Show less";
    toggle.setAttribute("aria-expanded", !folded);
  });
  return h("div", block, toggle);
}

/** A column is its heading, the cell for a row, and any class for both. */
export function table(columns, rows) {
  const heading = ([name, , kind]) => h("th", { class: kind, scope: "col" }, name);
  const cells = (row) => columns.map(([name, cell, kind]) => h("td", { class: kind, "data-name": name }, cell(row)));
  const body = h("tbody", rows.map((row) => h("tr", cells(row))));
  return h(".scroll", h("table", h("thead", h("tr", columns.map(heading))), body));
}

/** A place that shows what the latest call has made, or why it failed. Slower answers are dropped. */
export function outlet() {
  const element = h(".outlet");
  let latest = 0;
  element.show = async (make) => {
    const turn = ++latest;
    element.setAttribute("aria-busy", "true");
    const content = await Promise.resolve().then(make).catch(failure);
    if (turn === latest) fill(element, content).removeAttribute("aria-busy");
    return element;
  };
  return element;
}

/** `load(cursor)` gives a page's content and the next one's cursor. */
export function pages(load, [back, forward] = ["Previous", "Next"]) {
  const place = outlet();
  const show = (trail) => place.show(async () => {
    const [content, next] = await load(trail.at(-1));
    const step = (text, to) => h("button", { disabled: !to, onclick: () => turn(to, text) }, text);
    const steps = [
      h("span.muted", `Page ${trail.length + 1}`),
      step(back, trail.length > 0 && trail.slice(0, -1)),
      step(forward, next != null && [...trail, next]),
    ];
    return [content, (trail.length > 0 || next != null) && h("nav.pager", { "aria-label": "Pages" }, steps)];
  });
  async function turn(trail, text) {
    await show(trail);
    const usable = [...place.querySelectorAll(":scope > .pager button:enabled")];
    (usable.find((each) => each.textContent === text) ?? usable[0])?.focus({ preventScroll: true });
    if (place.getBoundingClientRect().top < 0) place.scrollIntoView();
  }
  return show([]);
}

/** Pages of a list that is already here. */
export function pagesOf(rows, draw) {
  return pages((start = 0) => {
    const end = start + PAGE;
    return [draw(rows.slice(start, end)), end < rows.length ? end : null];
  });
}

/** One of several panels at a time, each given as its name, count and content. */
export function tabs(panels, chosen, choose) {
  const panel = h("div", { role: "tabpanel" });
  const buttons = panels.map(([name, count], place) =>
    h("button", { role: "tab", onclick: () => show(place) }, name, badge(count)));
  function show(place) {
    buttons.forEach((button, each) => button.setAttribute("aria-selected", each === place));
    fill(panel, panels[place][2]);
    choose(place);
  }
  show(chosen);
  return h("section.card", h("header.tabs", { role: "tablist" }, buttons), panel);
}

/** A button that waits for its work, and reports a failure. */
export function action(text, work, { kind, writes = true, label, disabled } = {}) {
  const barred = writes && access.read_only;
  const title = barred ? "This key is read-only" : null;
  const button = h("button", { type: "button", class: kind, disabled: barred || disabled, title, "aria-label": label }, text);
  button.addEventListener("click", async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await Promise.resolve().then(work).catch((error) => toast(error.message, "bad"));
    button.ariaBusy = null;
  });
  return button;
}

export function toast(text, tone = "good") {
  const note = h(`.toast.${tone}`, text);
  document.querySelector(".toasts").append(note);
  setTimeout(() => note.remove(), tone === "bad" ? 10_000 : 4000);
}
