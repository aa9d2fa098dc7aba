import { inspect } from "../api.js";
import { h } from "../dom.js";
import { age, number } from "../format.js";
import { PAGE, card, code, empty, header, outlet, pages, searchBox, table } from "../parts.js";
import { remember, userLink } from "../route.js";

const COLUMNS = [
  ["User", (each) => userLink(each.id), "name"],
  ["Sessions", (each) => number(each.sessions), "number"],
  ["Claims", (each) => number(each.claims), "number"],
  ["Last active", (each) => age(each.active_at), "number"],
];

export default async function users({ search }) {
  const list = outlet();
  const box = searchBox("Search by id", search, (text) => {
    remember("users", { search: text });
    list.show(() => userList(text));
  });
  await list.show(() => userList(search));
  return h(".stack", header("Users", "Everyone of whom something is remembered.", box), card(null, list));
}

function userList(search) {
  const none = () => (search
    ? empty("No user's id holds that")
    : empty("No users yet", "Give a session a ", code("user"), ", and what they say is remembered from one session to the next."));
  return pages(async (next) => {
    const page = await inspect("users", { search, next, limit: PAGE });
    return [page.users.length > 0 ? table(COLUMNS, page.users) : none(), page.next];
  });
}
