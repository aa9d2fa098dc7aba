// The address holds the view and its state, as in #session?id=ticket-7, so any page can be shared.

import { given } from "./api.js";
import { h } from "./dom.js";

export function address(view, parameters = {}) {
  const query = new URLSearchParams(given(parameters)).toString();
  return `#${view}${query && "?"}${query}`;
}

export function current() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const home = location.pathname.endsWith("/schema") ? "reference" : "overview";
  return { view: view || home, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export const go = (view, parameters) => location.assign(address(view, parameters));

/** Record a view's state without drawing it again. */
export const remember = (view, parameters) => history.replaceState(null, "", address(view, parameters));

export const refresh = () => dispatchEvent(new Event("refresh"));

export const link = (view, parameters, ...text) => h("a", { href: address(view, parameters) }, text);
export const userLink = (id) => (id == null ? h("span.muted", "anonymous") : link("user", { id }, id));
export const sessionLink = (id, event) => link("session", { id, event }, id);
