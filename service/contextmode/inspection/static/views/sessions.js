import { inspect } from "../api.js";
import { h } from "../dom.js";
import { age, number } from "../format.js";
import { PAGE, badge, card, code, empty, header, outlet, pages, searchBox, table } from "../parts.js";
import { remember, sessionLink, userLink } from "../route.js";

export default async function sessions({ search }) {
  const list = outlet();
  const box = searchBox("Search by id", search, (text) => {
    remember("sessions", { search: text });
    list.show(() => sessionList({ search: text }));
  });
  await list.show(() => sessionList({ search }));
  return h(".stack", header("Sessions", "The most recently created first.", box), card(null, list));
}

export const stateBadge = (ended) => (ended ? badge("ended") : badge("open", "good"));

export function sessionList({ search, user }) {
  const columns = [
    ["Session", (each) => sessionLink(each.id), "name"],
    !user && ["User", (each) => userLink(each.user), "name"],
    ["State", (each) => stateBadge(each.ended)],
    ["Events", (each) => number(each.length), "number"],
    ["Topics", (each) => number(each.topics), "number"],
    ["Last active", (each) => age(each.active_at), "number"],
  ].filter(Boolean);
  const none = () => (search
    ? empty("No session's id holds that")
    : empty("No sessions yet", "One begins with its first event: ", code("POST /v1/sessions/{id}/events"), "."));
  return pages(async (next) => {
    const page = await inspect("sessions", { search, user, next, limit: PAGE });
    return [page.sessions.length > 0 ? table(columns, page.sessions) : none(), page.next];
  });
}
