import { access, get, inspect, post } from "../api.js";
import { columns, swatch } from "../charts.js";
import { h } from "../dom.js";
import { age, compact, count, milliseconds, number, percent, sum, words } from "../format.js";
import { traceTable } from "../items.js";
import { action, badge, card, code, empty, header, pages, pagesOf, select, stat, table, toast } from "../parts.js";
import { go, link, refresh } from "../route.js";

const PERIODS = [["24", "Last 24 hours"], ["168", "Last 7 days"], ["720", "Last 30 days"]];
const HOUR = new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const FIGURES = ["prompts", "tokens", "full_tokens", "seconds"];
const RECENT_TRACES = 8;

export default async function overview({ hours = "24" }) {
  const [stored, jobs, health, traces] = await Promise.all([
    inspect("overview", { hours }), get("v1/jobs"), get("healthz"), pages(recentTraces, ["Newer", "Older"]),
  ]);
  const onchange = (event) => go("overview", { hours: event.target.value });
  const total = added(stored.traffic);
  return h(
    ".stack",
    { "data-live": true },
    header(
      "Overview",
      [count(stored.users, "user"), count(stored.sessions, "session"), count(stored.events, "event"), count(stored.documents, "document")].join(" · "),
      select(PERIODS, hours, { "aria-label": "Period", onchange }),
    ),
    health.degraded.length > 0 && h(".notice.warn", `Prompts are being built without the ${health.degraded.map(words).join(" and the ")}, so recall is by keyword only.`),
    h(
      ".stats",
      stat("Prompts", compact(total.prompts), total.prompts ? `${milliseconds(total.seconds / total.prompts)} each to build` : "none in this period"),
      stat("Tokens sent", compact(total.tokens), total.prompts ? `${number(total.tokens / total.prompts)} a prompt` : "none in this period"),
      saving(total),
      stat("Active sessions", number(stored.active_sessions), "in the last 30 minutes"),
    ),
    total.prompts > 0 ? charts(stored.traffic) : firstSteps(stored),
    card("Recent prompts", traces),
    await jobsCard(jobs),
  );
}

const added = (hours) => Object.fromEntries(FIGURES.map((name) => [name, sum(hours.map((hour) => hour[name]))]));

function saving({ tokens, full_tokens: full }) {
  const label = "Tokens saved";
  if (full === 0) return stat(label, "0", "none in this period");
  if (tokens > full) return stat(label, compact(full - tokens), "against full history: memory added more");
  return stat(label, percent(1 - tokens / full), `${compact(full - tokens)} against full history`);
}

function charts(hours) {
  const size = hours.length > 168 ? 24 : hours.length > 48 ? 6 : 1;
  const spans = [];
  for (let first = 0; first < hours.length; first += size) {
    const start = new Date(hours[first].start);
    const label = (size === 1 ? HOUR : DAY).format(start);
    spans.push({ label, from: `From ${DAY.format(start)}, ${HOUR.format(start)}`, ...added(hours.slice(first, first + size)) });
  }
  const prompts = spans.map(({ label, from, prompts }) => ({
    label, parts: [["sent", prompts]], title: `${from}: ${count(prompts, "prompt")}`,
  }));
  const tokens = spans.map(({ label, from, tokens, full_tokens: full }) => ({
    label,
    parts: [["full", full], ["sent", tokens]],
    title: `${from}: ${number(tokens)} sent, ${number(full)} with full history`,
  }));
  const legend = h(".legend", swatch("sent", "Sent"), swatch("full", "With full history"));
  return h(
    ".halves",
    card("Traffic", columns(prompts, "Prompts over time")),
    card(["Tokens", legend], columns(tokens, "Tokens over time", { overlaid: true })),
  );
}

function firstSteps(stored) {
  if (stored.sessions > 0) {
    return card(null, empty("No prompts in this period", "Each call of ", code("context()"), " or of the proxy counts here. The ", link("playground", {}, "playground"), " does not."));
  }
  const key = access.key ? ' -H "authorization: Bearer $KEY"' : "";
  const call = (route, body) => `curl ${location.origin}/v1/sessions/hello/${route} \\\n  -H 'content-type: application/json'${key} \\\n  -d '${JSON.stringify(body)}'`;
  const events = [{ role: "user", content: "I live in Graz." }];
  return card("Get started", h(
    ".padded.stack",
    h("p", "Report a message and ask for a prompt, and both will show here. For a ready-made example, run ", code("contextmode demo --serve"), "."),
    h("pre.sample", `${call("events", { user: "ana", events })}\n${call("context", { input: "Where do I live?" })}`),
  ));
}

async function recentTraces(next) {
  const page = await inspect("traces", { next, limit: RECENT_TRACES });
  const none = empty("No traces yet", "Each prompt leaves one, unless ", code("kept_traces"), " is 0.");
  return [page.traces.length > 0 ? traceTable(page.traces) : none, page.next];
}

async function jobsCard(jobs) {
  async function retry() {
    toast(`Trying ${count((await post("v1/jobs/retry")).retried, "job")} again`);
    refresh();
  }
  const state = h(
    ".actions",
    badge(`${number(jobs.waiting)} waiting`),
    badge(`${number(jobs.failed)} failed`, jobs.failed ? "bad" : "plain"),
    jobs.failed > 0 && action("Retry now", retry),
  );
  const failures = (rows) => table([
    ["Job", (job) => [job.kind, " ", job.parked && badge("parked", "warn")], "tight"],
    ["Error", (job) => job.error, "wide"],
    ["Failures", (job) => job.failures, "number"],
    ["Next try", (job) => age(job.next_try), "number"],
  ], rows);
  const calm = empty(jobs.waiting ? "Work is under way" : "All caught up", "Embedding, fact extraction and summaries run in the background.");
  return card(["Background jobs", state], jobs.failed > 0 ? await pagesOf(jobs.failures, failures) : calm);
}
