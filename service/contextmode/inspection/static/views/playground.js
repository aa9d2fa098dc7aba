import { inspect, post } from "../api.js";
import { budget } from "../charts.js";
import { debounced, fill, h } from "../dom.js";
import { number } from "../format.js";
import { itemList } from "../items.js";
import { action, badge, card, empty, field, header, outlet, select, tabs, toast } from "../parts.js";
import { remember } from "../route.js";

const MODES = ["adaptive", "full", "summary", "stateless"];
const ANONYMOUS = "Anonymous";
const SUGGESTIONS = 20;
// The slider is logarithmic: it holds the power of two.
const SLIDER = { type: "range", min: 6, max: 17, step: 0.125, "aria-label": "Budget slider" };

// Kept here rather than in the address, since a browser's history would keep it.
let lastInput = "";
let lastTab = 0;

export default async function playground(parameters) {
  const { policies } = await inspect("policies");
  const named = policies.map(({ name, mode, budget }) => [name, `${name} (${mode}, ${number(budget)})`]);
  const controls = {
    user: h("input", { value: parameters.user, placeholder: ANONYMOUS, list: "users", autocomplete: "off" }),
    session: h("input", { value: parameters.session, placeholder: "A new session", list: "sessions", autocomplete: "off" }),
    policy: select([["", "Session's"], ...named], parameters.policy),
    mode: select([["", "Policy's"], ...MODES.map((mode) => [mode, mode])], parameters.mode),
    max_tokens: h("input", { type: "number", min: 1, value: parameters.max_tokens }),
  };
  const input = h("textarea", { rows: 2, placeholder: "What the user says next" }, lastInput);
  const slider = h("input", SLIDER);
  const suggestions = { users: h("datalist", { id: "users" }), sessions: h("datalist", { id: "sessions" }) };
  const result = outlet();
  const chosen = () => Object.fromEntries(Object.entries(controls).map(([name, each]) => [name, each.value]));

  async function build() {
    const asked = chosen();
    controls.user.placeholder = ANONYMOUS;
    if (!input.value && !asked.session) return invitation();
    const max_tokens = asked.max_tokens && Number(asked.max_tokens);
    const trial = await post("v1/inspect/playground", { ...asked, max_tokens, input: input.value });
    if (!asked.max_tokens && !controls.max_tokens.value) showBudget(trial.context.budget);
    if (controls.session.value === asked.session) controls.user.placeholder = trial.user ?? ANONYMOUS;
    return outcome(trial, asked);
  }

  function showBudget(tokens) {
    controls.max_tokens.placeholder = tokens;
    slider.value = Math.log2(tokens);
  }

  async function suggest() {
    const { user, session } = chosen();
    const asked = { users: { search: user }, sessions: { search: session, user } };
    for (const [kind, list] of Object.entries(suggestions)) {
      const found = await inspect(kind, { ...asked[kind], limit: SUGGESTIONS }).catch(() => ({}));
      fill(list, found[kind]?.map(({ id }) => h("option", { value: id })));
    }
  }

  const update = debounced(() => {
    if (!form.isConnected) return;
    remember("playground", chosen());
    result.show(build);
  });
  const suggestSoon = debounced(suggest);

  function changed({ target }) {
    lastInput = input.value;
    if (target === slider) controls.max_tokens.value = Math.round(2 ** slider.value / 10) * 10;
    else if (controls.max_tokens.value > 0) slider.value = Math.log2(controls.max_tokens.value);
    if (target.list) suggestSoon();
    update();
  }

  const form = h(
    "form.card.controls",
    { oninput: changed, onsubmit: (event) => event.preventDefault() },
    field("User", controls.user),
    field("Session", controls.session),
    field("Policy", controls.policy),
    field("Mode", controls.mode),
    h(".slider", field("Budget", controls.max_tokens), slider),
    h(".whole", field("Input", input)),
    Object.values(suggestions),
  );
  showBudget(Number(parameters.max_tokens) || policies[0].budget);
  await Promise.all([result.show(build), suggest()]);
  return h(".stack", header("Playground", "The exact prompt for an input, and the reason for every line. Nothing here is stored."), form, result);
}

function invitation() {
  return card(null, empty("Type an input to see its prompt", "Choose a user to draw on their memory, or a session to carry on from its last turn."));
}

async function outcome({ context, mode, shares, user, new_session: isNew }, asked) {
  const slots = {};
  for (const item of context.items) slots[item.slot] = (slots[item.slot] ?? 0) + item.tokens;
  const marks = h(
    ".actions",
    context.degraded.map((part) => badge(`without ${part}`, "warn")),
    context.conflicts.length > 0 && badge(`${context.conflicts.length} in conflict`, "warn"),
    isNew && asked.session && badge("no such session yet", "warn"),
    asked.user && !user && badge("the session is anonymous", "warn"),
    badge(`${mode} mode`),
  );
  const copy = async () => {
    await navigator.clipboard.writeText(JSON.stringify(context.messages, null, 2));
    toast("Copied the messages as JSON");
  };
  const lists = [
    ["In the prompt", context.items.length, await itemList(context.items)],
    ["Left out", context.omitted.length, context.omitted.length > 0 ? await itemList(context.omitted) : empty("Nothing was left out")],
  ];
  return h(
    ".stack",
    card([`${number(context.tokens)} of ${number(context.budget)} tokens`, marks], budget(slots, context.tokens, context.budget, shares)),
    h(
      ".halves",
      card(
        ["Prompt", navigator.clipboard && action("Copy as JSON", copy, { writes: false, kind: "quiet" })],
        h(".prompt", context.messages.map(message)),
      ),
      tabs(lists, lastTab, (place) => (lastTab = place)),
    ),
  );
}

function message({ role, content, ...rest }) {
  const json = (value) => JSON.stringify(value, null, 2);
  return h(
    ".message",
    h(".role", role),
    content != null && h("pre", typeof content === "string" ? content : json(content)),
    Object.keys(rest).length > 0 && h("pre.muted", json(rest)),
  );
}
