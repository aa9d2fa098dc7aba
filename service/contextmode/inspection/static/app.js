// Sign in if need be, and show the view that the address names.

import { access, get, hasKey, setKey } from "./api.js";
import { fill, h } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { empty, failure, header, outlet } from "./parts.js";
import { current, link } from "./route.js";
import { SECTIONS, applyTheme, sidebar } from "./shell.js";
import conflicts from "./views/conflicts.js";
import document_ from "./views/document.js";
import documents from "./views/documents.js";
import overview from "./views/overview.js";
import playground from "./views/playground.js";
import reference from "./views/reference.js";
import session from "./views/session.js";
import sessions from "./views/sessions.js";
import signIn from "./views/sign-in.js";
import trace from "./views/trace.js";
import user from "./views/user.js";
import users from "./views/users.js";

const VIEWS = {
  conflicts, document: document_, documents, overview, playground, reference, session, sessions,
  trace, user, users,
};
const SECTION_OF = { session: "sessions", trace: "sessions", user: "users", document: "documents" };
const POLL_MILLISECONDS = 15_000;

const page = outlet();
const main = h("main", { tabindex: -1 }, page);

async function start() {
  try {
    Object.assign(access, await get("v1/access"));
  } catch (error) {
    if (error.status !== 401) return fill(document.body, h("main.sign-in", failure(error)));
    const refused = hasKey();
    setKey(null);
    page.replaceChildren();
    fill(document.body, signIn(start, refused));
    return document.querySelector("input").focus();
  }
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to the content");
  fill(document.body, skip, sidebar(), main, h(".toasts", { role: "status" }));
  await show(true);
}

async function show(arriving) {
  if (!main.isConnected) return;
  const { view, parameters } = current();
  const focused = page.contains(document.activeElement) && document.activeElement.ariaLabel;
  await page.show(() => (Object.hasOwn(VIEWS, view) ? VIEWS[view] : missing)(parameters).catch(failed));
  for (const entry of document.querySelectorAll("aside nav a")) {
    entry.ariaCurrent = entry.dataset.view === (SECTION_OF[view] ?? view) ? "page" : null;
  }
  document.title = `${page.querySelector("h1")?.textContent ?? "Inspector"} · contextmode`;
  if (arriving) {
    scrollTo(0, 0);
    if (!document.querySelector("dialog")) main.focus({ preventScroll: true });
    page.querySelector(".sought")?.scrollIntoView({ block: "center" });
  } else if (focused) {
    [...page.querySelectorAll("[aria-label]")].find((each) => each.ariaLabel === focused)?.focus();
  }
}

async function missing() {
  return [header("Not found"), empty("There is no such page", link("overview", {}, "Go to the overview"))];
}

function failed(error) {
  return [header(error.status === 404 ? "Not found" : "This page cannot be shown"), failure(error)];
}

/** A view that marks itself `data-live` is drawn again, unless somebody is at work in it. */
function poll() {
  const busy = document.querySelector("dialog, .outlet :focus") || !getSelection().isCollapsed;
  if (!document.hidden && !busy && page.querySelector("[data-live]")) show(false);
}

applyTheme();
listenForKeys(SECTIONS);
addEventListener("hashchange", () => show(true));
addEventListener("refresh", () => show(false));
addEventListener("signedout", start);
setInterval(poll, POLL_MILLISECONDS);
start();
