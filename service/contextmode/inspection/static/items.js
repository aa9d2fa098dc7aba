// The items of a prompt, and the traces of prompts, wherever they are listed.

import { SLOTS, stackedBar, swatch, withFraming } from "./charts.js";
import { h } from "./dom.js";
import { age, count, milliseconds, number, percent, words } from "./format.js";
import { badge, meter, pagesOf, prose, table } from "./parts.js";
import { link, sessionLink } from "./route.js";

const twoPlaces = (value) => value.toFixed(2);
const SCORE_PARTS = [
  ["similarity", twoPlaces, "How close it is in meaning to the input"],
  ["keywords", percent, "The share of the input's terms that it holds"],
  ["relevance", twoPlaces, "Meaning and keywords together, which decides whether it may go in"],
  ["confidence", percent, "How sure the fact is"],
];

export const itemList = (items) => pagesOf(items, (page) => h("ul.rows", page.map(itemRow)));

function itemRow(item) {
  if (item.kind === "others") {
    const said = item.text ? `${item.text}: ${item.reason}` : item.reason;
    return h("li.item", h(".meta", swatch(item.slot, h("b", SLOTS[item.slot])), h("span", said)));
  }
  // The meters beside it give these figures.
  const reason = item.relevance == null ? item.reason : item.reason.replace(/^(recalled|retrieved): (similarity|relevance)[^;]*/, "$1");
  const origin = [
    item.source && ![item.kind, "document"].includes(item.source) && `from ${item.source}`,
    item.document && [item.document, item.place].filter(Boolean).join(", "),
    item.session && sessionLink(item.session, item.kind === "summary" ? null : item.id),
    item.at && age(item.at),
  ];
  return h(
    "li.item",
    h(
      ".meta.unbroken",
      h(
        ".meta",
        swatch(item.slot, h("b", SLOTS[item.slot])),
        badge(words(item.kind) + (item.citation ? ` [${item.citation}]` : "")),
        origin.filter(Boolean).map((each) => h("span", each)),
      ),
      h("span.push", count(item.tokens, "token")),
    ),
    item.text != null ? prose(item.text) : item.id !== item.kind && h("div", h("code", item.id)),
    h(".meta", h("span.reason", reason), scoreParts(item)),
  );
}

function scoreParts(item) {
  const part = ([name, shown, title]) =>
    item[name] != null && h("span.part", { title }, name, meter(item[name], shown(item[name])));
  const title = "Orders items of one kind. Recall's also counts neighbouring turns, length, priority and age";
  const score = item.score !== 0 && h("span.part", { title }, "score", h("b", twoPlaces(item.score)));
  return [score, SCORE_PARTS.map(part)];
}

export function traceTable(traces, { sessions = true } = {}) {
  const columns = [
    ["Built", (each) => link("trace", { id: each.id }, age(each.at)), "tight"],
    sessions
      ? ["Session", (each) => sessionLink(each.session), "name"]
      : ["After event", (each) => number(each.position), "number"],
    ["Budget by slot", (each) => stackedBar(withFraming(each.slots, each.tokens), each.budget), "wide"],
    ["Tokens", (each) => [number(each.tokens), h("span.muted", ` / ${number(each.budget)}`)], "number"],
    ["Saved", (each) => number(each.saved_tokens), "number"],
    ["Left out", (each) => number(each.left_out), "number"],
    ["Time", (each) => [each.degraded.length > 0 && [badge("degraded", "warn"), " "], milliseconds(each.seconds)], "number"],
  ];
  return table(columns, traces);
}
