import { inspect } from "../api.js";
import { SLOTS, columns, swatch, withFraming } from "../charts.js";
import { h } from "../dom.js";
import { age, count, number, words } from "../format.js";
import { traceTable } from "../items.js";
import { badge, card, code, empty, header, pages, prose } from "../parts.js";
import { address, link, userLink } from "../route.js";
import { stateBadge } from "./sessions.js";

const EVENTS = 40;
const CHARTED = 60;
const LISTED = 5;

export default async function session({ id, event, before }) {
  const [timeline, { traces }] = await Promise.all([
    inspect("timeline", { session: id, event, next: before, limit: EVENTS }),
    inspect("traces", { session: id, limit: CHARTED }),
  ]);
  const about = [
    stateBadge(timeline.ended), " ", userLink(timeline.user), ` · ${count(timeline.length, "event")}`,
    timeline.group && ` · group ${timeline.group}`,
  ];
  const open = h("a.button.primary", { href: address("playground", { session: id, user: timeline.user }) }, "Open in playground");
  const covered = h("span.muted", `stands for events 1–${number(timeline.summarised)}`);
  return h(
    ".stack",
    header(id, about, open),
    traces.length > 0 ? await prompts(id, traces) : card(null, empty("No traces of this session", "Each call of ", code("context()"), " leaves one, and its tokens are charted here.")),
    timeline.summary && card(["Rolling summary", covered], h(".padded", prose(timeline.summary))),
    timelineCard(id, timeline, { event, before }),
  );
}

async function prompts(session, traces) {
  const points = traces.toReversed().map((trace) => ({
    parts: withFraming(trace.slots, trace.tokens),
    label: `#${number(trace.position)}`,
    title: `After event ${number(trace.position)}: ${number(trace.tokens)} of ${number(trace.budget)} tokens`,
    href: address("trace", { id: trace.id }),
  }));
  const legend = h(".legend", Object.entries(SLOTS).map(([slot, name]) => swatch(slot, name)));
  const listed = await pages(async (next) => {
    const page = await inspect("traces", { session, next, limit: LISTED });
    return [traceTable(page.traces, { sessions: false }), page.next];
  }, ["Newer", "Older"]);
  return [card(["Tokens by slot, turn by turn", legend], columns(points, "Tokens of each prompt")), card("Recent traces", listed)];
}

function timelineCard(id, { events, summaries, length, next }, { event, before }) {
  if (events.length === 0) return card("Timeline", empty("No events here", length > 0 && link("session", { id }, "Go to the newest")));
  const [first, last] = [events[0].position, events.at(-1).position];
  const step = (text, to) => (to ? h("a.button", { href: address("session", { id, before: to }) }, text) : h("button", { disabled: true }, text));
  const pager = () => h(
    "nav.actions",
    { "aria-label": "Events" },
    h("span.muted", `${number(first)}–${number(last)} of ${number(length)}`),
    (next || last < length) && [
      step("Oldest", next && EVENTS + 1), step("Older", next),
      step("Newer", last < length && last + EVENTS + 1), step("Newest", last < length && length + 1),
    ],
  );
  const stretches = Map.groupBy(events, ({ position }) => summaries.find((each) => each.first <= position && position <= each.last) ?? summaries.filter((each) => each.last < position).length);
  const opensTopic = (each) => events[events.indexOf(each) - 1]?.topic !== each.topic;
  const stretch = ([summary, covered]) => h(
    summaries.length > 0 ? ".stretch.beside" : ".stretch",
    h("ol", covered.map((each) => eventRow(each, opensTopic(each), each.id === event))),
    summaries.length > 0 && h(".margin", summary.text ? summaryNote(summary) : h("p.muted", "No summary of its own")),
  );
  const title = h(before ? "span.sought" : "span", "Timeline");
  return card([title, pager()], [...stretches].map(stretch), events.length > 12 && h(".pager", pager()));
}

function eventRow(event, opensTopic, isSought) {
  const spoken = event.type === "user_input" || event.type === "assistant_output";
  return [
    opensTopic && h("li.topic", `Topic ${event.topic + 1}`),
    h(
      `li.event.by-${event.role}${isSought ? ".sought" : ""}`,
      h(
        ".meta",
        h("b", event.role, event.name && ` · ${event.name}`),
        !spoken && badge(words(event.type)),
        event.source !== event.role && badge(event.source),
        event.pinned && badge("pinned", "accent"),
        event.abandoned && badge("abandoned", "warn"),
        age(event.at),
        h("span.push", { title: `id ${event.id}` }, `#${number(event.position)} · ${count(event.tokens, "token")}`),
      ),
      prose(event.text + (event.cut ? " […]" : "")),
    ),
  ];
}

function summaryNote(summary) {
  return h(
    ".note",
    h(".meta", swatch("summary", h("b", `Summary of ${number(summary.first)}–${number(summary.last)}`)), badge(summary.method)),
    prose(summary.text),
    summary.note && h("p.muted", summary.note),
  );
}
