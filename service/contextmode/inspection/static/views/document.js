import { inspect, remove } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { age, count, number, valueText } from "../format.js";
import { PAGE, action, badge, card, empty, header, pages, toast } from "../parts.js";
import { go, link } from "../route.js";

export default async function document({ id, collection, user, chunk }) {
  const asked = { id, collection, user };
  const { document } = await inspect("chunks", { ...asked, limit: 1 }).catch((error) => {
    // A search of a user's documents also finds the shared ones.
    if (error.status !== 404 || !user) throw error;
    asked.user = null;
    return inspect("chunks", { ...asked, limit: 1 });
  });
  const start = chunk > PAGE ? chunk - 1 : 0;
  const chunks = await pages(async (next = start) => {
    const page = await inspect("chunks", { ...asked, next, limit: PAGE });
    const rows = page.chunks.map((each) => chunkRow(each, each.number === Number(chunk)));
    return [rows.length > 0 ? h("ul.rows", rows) : empty("No text was found in it"), page.next];
  });
  const shelf = { collection: document.collection, user: document.user };
  const about = [link("documents", shelf, document.collection), ` / ${id} · from ${document.source} · updated `, age(document.updated_at)];
  const metadata = Object.entries(document.metadata).map(([key, value]) => badge(`${key}: ${valueText(value)}`));
  return h(
    ".stack",
    header(document.title ?? id, about, action("Remove…", () => confirmRemoval(id, shelf), { kind: "danger" })),
    card([count(document.passages, "chunk"), h(".actions", metadata, start > 0 && link("document", asked, "From the start"))], chunks),
  );
}

function chunkRow({ number: place, heading, place: where, tokens, indexed, text }, isSought) {
  return h(
    isSought ? "li.item.sought" : "li.item",
    h(".meta", badge(number(place)), heading && h("b", heading), where && h("span", where), !indexed && badge("not embedded yet", "warn"), h("span.push", count(tokens, "token"))),
    h(".prose", { dir: "auto" }, text),
  );
}

function confirmRemoval(id, shelf) {
  ask("Remove this document?", h("p", "Prompts will no longer cite ", h("b", id), "."), "Remove", async () => {
    await remove("v1/documents", { ...shelf, id });
    toast("Removed");
    go("documents", shelf);
  }, "danger");
}
