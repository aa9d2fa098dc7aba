// Keyboard shortcuts.

import { modal } from "./dialogs.js";
import { h } from "./dom.js";
import { openFinder } from "./finder.js";
import { go, refresh } from "./route.js";

const CHORD_MILLISECONDS = 1500;

export function listenForKeys(sections) {
  const single = { "/": openFinder, "?": () => showKeys(sections), j: () => step(1), k: () => step(-1), r: refresh };
  let chordUntil = 0;
  addEventListener("keydown", (event) => {
    const typing = event.target.closest("input, textarea, select");
    if (document.querySelector("dialog, .sign-in") || event.isComposing) return;
    if (typing && event.key === "Escape") typing.blur();
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const section = event.timeStamp < chordUntil && sections.find(({ key }) => key === event.key);
    chordUntil = event.key === "g" ? event.timeStamp + CHORD_MILLISECONDS : 0;
    if (!section && !Object.hasOwn(single, event.key)) return;
    event.preventDefault();
    if (section) go(section.view);
    else single[event.key]();
  });
}

function step(by) {
  const rows = [...document.querySelectorAll("main tbody tr, main .rows > li")];
  const stops = rows.map((row) => row.querySelector("a, button:enabled, summary")).filter(Boolean);
  const here = stops.findIndex((stop) => stop.closest("tr, li").contains(document.activeElement));
  stops[Math.max(0, here + by)]?.focus();
}

export function showKeys(sections) {
  const keys = [
    [["/"], "Find a user, session or trace"],
    ...sections.map(({ key, name }) => [["g", key], `Go to ${name}`]),
    [["j", "k"], "Next and previous row"],
    [["r"], "Refresh"],
    [["Esc"], "Leave a field, or close this"],
  ];
  const entry = ([pressed, effect]) => [h("dt", effect), h("dd", pressed.map((key) => h("kbd", key)))];
  modal("Keyboard", h(".stack", h("h2", "Keyboard"), h("dl.keys", keys.map(entry))));
}
