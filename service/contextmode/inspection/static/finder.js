// Jump to a user, a session or a trace by its id.

import { inspect } from "./api.js";
import { modal } from "./dialogs.js";
import { h } from "./dom.js";
import { badge, empty, outlet, searchBox } from "./parts.js";
import { link } from "./route.js";

const TRACE_ID = /^[0-9a-f]{32}$/;
const EACH_KIND = 6;

export function openFinder() {
  const results = outlet();
  const update = () => results.show(() => matches(box.value.trim()));
  const box = searchBox("Find a user, session or trace id", "", update);
  const dialog = modal("Find", h(".finder", box, results));
  results.addEventListener("click", (event) => event.target.closest("a") && dialog.close());
  dialog.addEventListener("keydown", async (event) => {
    const stops = [box, ...results.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step) {
      event.preventDefault();
      stops.at((stops.indexOf(document.activeElement) + step) % stops.length).focus();
    } else if (event.key === "Enter" && event.target === box) {
      const found = await matches(box.value.trim()).catch(() => null);
      results.show(() => found).then(() => results.querySelector("a")?.click());
    }
  });
  update();
}

async function matches(search) {
  const asked = { search, limit: EACH_KIND };
  const [{ users }, { sessions }] = await Promise.all([inspect("users", asked), inspect("sessions", asked)]);
  const found = [
    ...users.map(({ id }) => ["user", id]),
    ...sessions.map(({ id }) => ["session", id]),
    ...(TRACE_ID.test(search) ? [["trace", search]] : []),
  ];
  if (found.length === 0) return empty("Nothing has that id", "Any part of a user's or a session's id will do.");
  found.sort(([, one], [, other]) => (other === search) - (one === search));
  return h("ul", found.map(([view, id]) => h("li", link(view, { id }, h("span", id), badge(view)))));
}
