import { inspect } from "../api.js";
import { budget } from "../charts.js";
import { h } from "../dom.js";
import { age, milliseconds, number, words } from "../format.js";
import { itemList } from "../items.js";
import { badge, card, code, empty, header, stat } from "../parts.js";
import { address, link, sessionLink, userLink } from "../route.js";

export default async function trace({ id }) {
  const { trace, items, omitted } = await inspect("trace", { id });
  const again = { session: trace.session, user: trace.user, mode: trace.mode, max_tokens: trace.budget };
  const moment = link("session", { id: trace.session, before: trace.position + 1 }, `after event ${number(trace.position)}`);
  const listed = (some, all) => {
    const shown = some.filter(({ kind }) => kind !== "others").length;
    return badge(shown < all ? `${number(shown)} of ${number(all)}` : number(all));
  };
  return h(
    ".stack",
    header(
      "Trace",
      [code(trace.id), " · ", sessionLink(trace.session), " · ", userLink(trace.user)],
      h("a.button.primary", { href: address("playground", again) }, "Open in playground"),
    ),
    trace.degraded.length > 0 && h(".notice.warn", `Built without the ${trace.degraded.map(words).join(" and the ")}.`),
    trace.memory_only && h(".notice", "The proxy passed the client's own history on whole. This is the memory that it added."),
    h(
      ".stats",
      stat("Built", age(trace.at), moment),
      stat("Mode", trace.mode, `a budget of ${number(trace.budget)}`),
      stat("Tokens saved", number(trace.saved_tokens), "against full history"),
      stat("Time to build", milliseconds(trace.seconds)),
    ),
    card(`${number(trace.tokens)} of ${number(trace.budget)} tokens`, budget(trace.slots, trace.tokens, trace.budget)),
    h(
      ".halves",
      card(["In the prompt", listed(items, trace.shown)], items.length > 0 ? await itemList(items) : empty("Nothing was relevant")),
      card(["Left out", listed(omitted, trace.left_out)], omitted.length > 0 ? await itemList(omitted) : empty("Nothing was left out")),
    ),
    h("p.muted", "A trace holds ids, and no text. What you read here is looked up now; the input, instructions and rolling summary of the time are not kept, and a passage shows its id."),
  );
}
