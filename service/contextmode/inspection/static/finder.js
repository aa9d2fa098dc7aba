// Jump to a user, a session or a trace by its id.

import { inspect } from "./api.js";
import { modal } from "./dialogs.js";
import { h } from "./dom.js";
import { badge, empty, outlet, searchBox } from "./parts.js";
import { go, link } from "./route.js";

const TRACE_ID = /^[0-9a-f]{32}$/;
const EACH_KIND = 6;

export function openFinder() {
  const results = outlet();
  const update = () => results.show(() => matches(box.value.trim()).then(listed));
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
      const [best] = await matches(box.value.trim()).catch(() => []);
      if (!best) return;
      dialog.close();
      go(best[0], { id: best[1] });
    }
  });
  update();
}

/** Each as its view and id. One whose whole id was typed comes first. */
async function matches(search) {
  const lists = await Promise.all([true, false].flatMap((whole) => ["user", "session"].map(async (view) => {
    if (whole && !search) return [];
    const page = await inspect(`${view}s`, { search, whole, limit: EACH_KIND });
    return page[`${view}s`].map(({ id }) => [view, id]);
  })));
  const found = [...lists.flat(), ...(TRACE_ID.test(search) ? [["trace", search]] : [])];
  return [...new Map(found.map((each) => [String(each), each])).values()];
}

function listed(found) {
  if (found.length === 0) return empty("Nothing has that id", "Any part of a user's or a session's id will do.");
  return h("ul", found.map(([view, id]) => h("li", link(view, { id }, h("span", id), badge(view)))));
}
