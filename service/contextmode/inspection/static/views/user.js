import { get, inspect, post, remove, send, userPath } from "../api.js";
import { ask, modal } from "../dialogs.js";
import { h } from "../dom.js";
import { age, count, valueText, words } from "../format.js";
import { action, badge, card, empty, field, header, meter, outlet, pagesOf, prose, table, toast } from "../parts.js";
import { settle, typed } from "../resolving.js";
import { address, go, link, refresh, sessionLink } from "../route.js";
import { sessionList } from "./sessions.js";

const NOTE = "note";
const PRODUCERS = { call: "a call", tagger: "the tagger", head: "the encoder's head", pattern: "the field's pattern", model: "the language model" };
const producer = (fact) => `by ${PRODUCERS[fact.produced_by] ?? "an earlier release"}`;

export default async function user({ id }) {
  const [profile, { conflicts }, fields, sessions] = await Promise.all([
    get("v1/facts/profile", { user: id }), get("v1/conflicts", { user: id }), get("v1/fields"), sessionList({ user: id }),
  ]);
  const facts = [...profile.facts, ...profile.denied].sort((one, other) => other.pinned - one.pinned || one.key.localeCompare(other.key));
  const columns = [
    ["Fact", (fact) => h("b", words(fact.key)), "tight"],
    ["Value", (fact) => [shown(fact), marks(fact, fields[fact.key], conflicts)], "wide"],
    ["Confidence", (fact) => meter(fact.confidence)],
    ["Source", (fact) => [h("div", fact.source ?? "resolution"), h("small.muted", producer(fact))]],
    ["Said", (fact) => age(fact.at), "tight"],
    ["", (fact) => controls(id, fact, fields[fact.key]), "number"],
  ];
  const none = empty("Nothing is known yet", "Facts come from what the user says, and from your own systems.");
  const tools = h(
    ".actions",
    action("All history", () => showHistory(id), { writes: false, kind: "quiet" }),
    action("Add a fact", () => add(id)),
  );
  return h(
    ".stack",
    header(
      id,
      `User · ${count(facts.length, "fact")}`,
      action("Export", () => download(id), { writes: false }),
      action("Erase…", () => erase(id), { kind: "danger" }),
      h("a.button.primary", { href: address("playground", { user: id }) }, "Open in playground"),
    ),
    conflicts.length > 0 && h(".notice.warn", `Sources disagree on ${count(conflicts.length, "fact")}. `, link("conflicts", { user: id }, "Resolve")),
    card(["Profile", tools], facts.length > 0 ? await pagesOf(facts, (rows) => table(columns, rows)) : none),
    card("Sessions", sessions),
  );
}

const shown = (fact) => h("span.value", fact.negated && h("i", "not "), fact.value == null ? "every value" : valueText(fact.value));

function marks(fact, spec, conflicts) {
  return [
    fact.pinned && badge("pinned", "accent"),
    fact.inferred && badge("inferred", "warn"),
    spec?.internal && badge("internal"),
    fact.expires_at && badge(["expires ", age(fact.expires_at)]),
    conflicts.some(({ key }) => key === fact.key) && badge("disputed", "bad"),
  ].filter(Boolean).map((mark) => [" ", mark]);
}

function controls(user, fact, spec) {
  const { key, value } = fact;
  const button = (text, work, options) => action(text, work, { kind: "quiet", label: `${text} ${key}`, ...options });
  async function pin() {
    await post("v1/facts/pin", { user, key, value, pinned: !fact.pinned });
    done(fact.pinned ? "Unpinned" : "Pinned: it is now in every prompt");
  }
  return h(
    ".actions.end",
    button("History", () => showHistory(user, key), { writes: false }),
    button(fact.pinned ? "Unpin" : "Pin", pin),
    button("Correct", () => correct(user, fact, key === NOTE || spec?.many), { disabled: fact.negated }),
    button("Retract", () => retract(user, fact)),
  );
}

function done(text) {
  toast(text);
  refresh();
}

function correct(user, { key, value, pinned }, isOneOfMany) {
  const box = h("input", { value: valueText(value), required: true });
  const effect = isOneOfMany
    ? "The new value is recorded as the staff's word, and the old one is retracted."
    : "This settles the fact, and teaches which sources were right.";
  ask(`Correct ${words(key)}`, [field("Value", box), h("p.muted", effect)], "Save", async () => {
    const corrected = typed(box.value, value);
    if (!isOneOfMany) await settle({ user, key }, corrected);
    else if (corrected !== value) await replace({ user, key }, value, { value: corrected, pinned });
    done("Corrected");
  });
}

/** Added first, so that a refusal loses nothing; and again if it was the same value respelt. */
async function replace(about, old, claim) {
  const add = () => post("v1/facts", { ...about, ...claim, source: "staff" });
  await add();
  await post("v1/facts/retract", { ...about, value: old });
  const { values } = await get("v1/facts/profile", { user: about.user });
  if (!values[about.key]?.includes(claim.value)) await add();
}

function retract(user, fact) {
  const effect = h("p", shown(fact), " will no longer hold. The history keeps it.");
  ask(`Retract ${words(fact.key)}?`, effect, "Retract", async () => {
    await post("v1/facts/retract", { user, key: fact.key, value: fact.value });
    done("Retracted");
  }, "danger");
}

function add(user) {
  const key = h("input", { required: true, placeholder: "city, or note for free text" });
  const value = h("input", { required: true });
  const effect = h("p.muted", "It is recorded as the staff's word, which a more credible source outranks.");
  ask("Add a fact", [field("Key", key), field("Value", value), effect], "Add", async () => {
    await post("v1/facts", { user, key: key.value.trim(), value: value.value, source: "staff" });
    done("Added");
  });
}

async function showHistory(user, key) {
  const { facts } = await get("v1/facts/history", { user, key });
  const row = (fact) => h(
    "li.item",
    h(
      ".meta",
      badge(fact.kind, { resolution: "good", retraction: "bad" }[fact.kind]),
      fact.inferred && badge("inferred", "warn"),
      fact.source && h("span", `from ${fact.source}`),
      h("span", producer(fact)),
      fact.kind === "claim" && meter(fact.confidence),
      h("span.push", age(fact.at)),
    ),
    h("div", !key && h("b", `${words(fact.key)}: `), shown(fact)),
    fact.session && fact.event && origin(fact),
  );
  const list = facts.length > 0 ? await pagesOf(facts.toReversed(), (rows) => h("ul.rows", rows.map(row))) : empty("Nothing has been claimed");
  const title = key ? `History of ${words(key)}` : "History";
  const dialog = modal(title, card([title, h("button.quiet", { onclick: () => dialog.close() }, "Close")], list));
  dialog.addEventListener("click", (event) => event.target.closest("a") && dialog.close());
}

function origin({ session, event }) {
  const place = outlet();
  place.show(async () => {
    const { events: [said] } = await inspect("timeline", { session, event, limit: 1 });
    return h("blockquote", prose(said.text), h(".meta", h("span", `${said.role}, in `, sessionLink(session, event))));
  });
  return place;
}

async function download(user) {
  const response = await send("GET", `${userPath(user)}/export`);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: `${user}.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function erase(user) {
  const box = h("input", { required: true, autocomplete: "off" });
  const warning = h("p", "All that is stored of ", h("b", user), " goes for good: sessions, facts, summaries, private documents and traces.");
  ask("Erase this user?", [warning, field("Type the user's id to confirm", box)], "Erase", async () => {
    // A one-line field can hold no line break, and an id may.
    if (box.value !== user.replace(/[\r\n]/g, "")) throw new Error("That is not this user's id.");
    const erased = await remove(userPath(user));
    toast(`Erased ${count(erased.sessions, "session")}, ${count(erased.events, "event")} and ${count(erased.facts, "fact")}`);
    go("users");
  }, "danger");
}
