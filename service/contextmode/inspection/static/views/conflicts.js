import { get, post } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { number, percent, valueText, words } from "../format.js";
import { PAGE, action, badge, card, empty, field, header, meter, pages, table, toast } from "../parts.js";
import { settle, typed } from "../resolving.js";
import { link, refresh, userLink } from "../route.js";

const MOST_AT_ONCE = 1000;

const SOURCE_COLUMNS = [
  ["Source", (each) => h("b", each.name), "name"],
  ["Rank", (each) => badge(each.rank)],
  ["Reliability", reliability],
];

export default async function conflicts({ user }) {
  const [queue, { sources }] = await Promise.all([pages((start) => page(user, start)), get("v1/sources")]);
  const about = user
    ? ["Only those about ", userLink(user), ". ", link("conflicts", {}, "Show everyone's")]
    : "Facts on which sources disagree. Until one is resolved, prompts show both sides.";
  const how = h("p.footnote", "The higher rank wins, except on a user's own details. Within a rank, reliability decides; it is learned from what you resolve.");
  return h(
    ".stack",
    header("Conflicts", about),
    h(".main-and-side", card("To resolve", queue), card("Credibility of sources", table(SOURCE_COLUMNS, sources), how)),
  );
}

async function page(user, start = 0) {
  const end = start + PAGE;
  const { conflicts } = await get("v1/conflicts", { user, limit: Math.min(end + 1, MOST_AT_ONCE) });
  if (conflicts.length === 0) {
    return [empty("Nothing to resolve", "When a customer says “diamond” and the CRM says “silver”, it shows here.")];
  }
  const full = conflicts.length === MOST_AT_ONCE && h("p.footnote", "More will show as these are resolved.");
  return [[h("ul.rows", conflicts.slice(start, end).map(conflictRow)), full], conflicts.length > end ? end : null];
}

function conflictRow({ key, user, subject, winner, others, reason }) {
  const about = { key, user, subject };
  const done = () => {
    toast(`Resolved ${words(key)}`);
    refresh();
  };
  const resolve = (value) => settle(about, value).then(done);
  // A resolution needs a value, so a denial is upheld by retracting what it denies.
  async function uphold({ value, negated }) {
    if (!negated) return resolve(value);
    for (const denied of [winner, ...others].filter((each) => !each.negated)) {
      await post("v1/facts/retract", { ...about, value: denied.value, source: denied.source });
    }
    done();
  }
  function another() {
    const box = h("input", { required: true });
    ask(`Resolve ${words(key)}`, field("Value", box), "Resolve", () => resolve(typed(box.value, winner.value)));
  }
  const side = (each) => h(
    each === winner ? ".side.followed" : ".side",
    h(".meta", h("b", each.source ?? "resolution"), each.rank !== each.source && badge(each.rank), each === winner && badge("followed now", "accent")),
    h(".value", valueText(each.value)),
    action("This is right", () => uphold(each), { label: `Resolve ${key} as ${valueText(each.value)}` }),
  );
  return h(
    "li.conflict",
    h(".meta", h("h3", words(key)), h("span", "of ", subject ?? userLink(user))),
    h(".sides", [winner, ...others].map(side)),
    h(".meta", h("span", `Why: ${reason}`), h("span.push", action("Another value…", another, { kind: "quiet" }))),
  );
}

function reliability({ reliability, right, judged, by_key: byKey }) {
  if (judged === 0) return h("span.muted", "not judged yet");
  const title = Object.entries(byKey).map(([key, share]) => `${words(key)}: ${percent(share)}`).join("\n");
  return h("div", { title }, meter(reliability), h("small.muted.block", `right in ${number(right)} of ${number(judged)}`));
}
