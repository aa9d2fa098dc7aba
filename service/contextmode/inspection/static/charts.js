// Bars and columns, made of plain elements so that they follow the page's size and colours.

import { h } from "./dom.js";
import { number, rounded, sum } from "./format.js";

export const SLOTS = {
  system: "System",
  retrieval: "Retrieval",
  long_term: "Long-term",
  summary: "Summary",
  recent: "Recent",
  input: "Input",
  framing: "Framing",
};

export const swatch = (series, ...text) => h("span.key", h(`i.swatch.${series}`), text);

/** Each slot's tokens, with those of labels and framing, which belong to no item. */
export function withFraming(slots, tokens) {
  const all = { ...slots, framing: Math.max(0, tokens - sum(Object.values(slots))) };
  return Object.keys(SLOTS).map((slot) => [slot, all[slot] ?? 0]);
}

export function stackedBar(parts, total) {
  const used = parts.filter(([, tokens]) => tokens > 0);
  const named = ([slot, tokens]) => `${SLOTS[slot]} ${number(tokens)}`;
  const piece = (part) => h(`i.${part[0]}`, { title: named(part), vars: { size: part[1] / total } });
  return h(".bar", { role: "img", "aria-label": used.map(named).join(", ") }, used.map(piece));
}

export function budget(slots, tokens, limit, shares = {}) {
  const parts = withFraming(slots, tokens);
  const entry = ([slot, used]) => h(
    "div",
    { class: used ? null : "muted" },
    h("dt", swatch(slot, SLOTS[slot])),
    h("dd", number(used), slot in shares && h("small.muted", { title: "A slot may borrow what the others leave of their shares" }, ` share ${number(shares[slot])}`)),
  );
  return h(".budget", stackedBar(parts, limit), h("dl", parts.map(entry), h(
    "div", h("dt", swatch("free", "Free")), h("dd", number(limit - tokens)),
  )));
}

/** Each point has `parts` (series and value), a `label`, a `title` and perhaps an `href`. */
export function columns(points, name, { overlaid = false } = {}) {
  const height = ({ parts }) => (overlaid ? Math.max(...parts.map(([, v]) => v)) : sum(parts.map(([, v]) => v)));
  const top = roundedUp(Math.max(1, ...points.map(height)));
  const column = ({ parts, title, href }) => h(
    href ? "a.column" : ".column",
    { title, href, "aria-label": title, role: href ? null : "img" },
    parts.map(([series, value]) => value > 0 && h(`i.${series}`, { vars: { size: value / top } })),
  );
  const every = Math.ceil(points.length / 6);
  return h(
    overlaid ? "figure.chart.overlaid" : "figure.chart",
    { "aria-label": name },
    h(".axis", [top, top / 2, 0].map((value) => h("span", rounded(value)))),
    h(".plot", points.map(column)),
    h(".labels", points.map(({ label }, place) => h("span", place % every === 0 && h("span", label)))),
  );
}

function roundedUp(value) {
  const step = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((factor) => factor * step).find((each) => each >= value && each % 2 === 0);
}
