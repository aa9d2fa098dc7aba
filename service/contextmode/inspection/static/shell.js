// What surrounds every view: the navigation, the theme, and who is signed in.

import { access, setKey } from "./api.js";
import { h } from "./dom.js";
import { openFinder } from "./finder.js";
import { showKeys } from "./keys.js";
import { badge, select } from "./parts.js";
import { address } from "./route.js";

const THEME = "contextmode.theme";
const THEMES = [["auto", "System theme"], ["light", "Light"], ["dark", "Dark"]];

// Each icon is a path on a grid of 20 by 20.
export const SECTIONS = [
  { view: "overview", name: "Overview", key: "o", icon: "M4 16v-5M10 16V4M16 16V8" },
  { view: "playground", name: "Playground", key: "p", icon: "M6 4l10 6-10 6z" },
  { view: "sessions", name: "Sessions", key: "s", icon: "M3 4h14v10H9l-4 3v-3H3z" },
  { view: "users", name: "Users", key: "u", icon: "M7 6.5a3 3 0 106 0 3 3 0 10-6 0M4 17c0-6 12-6 12 0" },
  { view: "conflicts", name: "Conflicts", key: "c", icon: "M3 7h13l-3-3M17 13H4l3 3" },
  { view: "documents", name: "Documents", key: "d", icon: "M5 3h7l3 3v11H5zM8 10h4M8 13h4" },
  { view: "reference", name: "API", key: "a", icon: "M7 6l-4 4 4 4M13 6l4 4-4 4" },
];

export function applyTheme(theme = localStorage.getItem(THEME) ?? "auto") {
  document.documentElement.dataset.theme = theme;
}

export function brand() {
  return [h("img", { src: new URL("logo.svg", import.meta.url), alt: "" }), "contextmode"];
}

export function sidebar() {
  const entry = ({ view, name, icon }) => h("a", { href: address(view), "data-view": view }, drawn(icon), name);
  const theme = select(THEMES, document.documentElement.dataset.theme, { "aria-label": "Theme" });
  theme.addEventListener("change", () => {
    localStorage.setItem(THEME, theme.value);
    applyTheme();
  });
  return h(
    "aside",
    h("a.brand", { href: address("overview") }, brand()),
    h("button.find", { onclick: openFinder }, "Find", h("kbd", "/")),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(entry)),
    h(
      "footer",
      h(".tenant", h("span.muted", "Tenant"), h("b", access.tenant), access.read_only && badge("read-only", "warn")),
      theme,
      h("button.quiet.shortcuts", { onclick: () => showKeys(SECTIONS) }, "Keyboard", h("kbd", "?")),
      access.key && h("button.quiet", { onclick: signOut }, "Sign out"),
    ),
  );
}

function signOut() {
  setKey(null);
  location.reload();
}

function drawn(outline) {
  const [picture, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  picture.setAttribute("viewBox", "0 0 20 20");
  picture.setAttribute("aria-hidden", "true");
  path.setAttribute("d", outline);
  picture.append(path);
  return picture;
}
