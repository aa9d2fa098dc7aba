import { access, given, inspect, post, send } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { age, count, number } from "../format.js";
import { PAGE, action, badge, card, code, empty, field, header, outlet, pages, prose, searchBox, select, table, toast } from "../parts.js";
import { address, current, go, link, refresh } from "../route.js";

const COLLECTIONS = 200;
const HITS = 10;
const ID_CHARACTERS = 256;

export default async function documents({ collection, user }) {
  const { collections } = await inspect("collections", { limit: COLLECTIONS });
  const stocked = collections.filter((each) => each.documents > 0 && !each.user);
  const usual = stocked.find(({ name }) => name === "default") ?? stocked[0];
  const shelf = { collection: collection ?? usual?.name ?? "default", user };
  const body = outlet();
  const show = (query) => body.show(() => (query ? hits(shelf, query) : documentList(shelf)));
  await show();
  const page = h(
    ".stack",
    header(
      "Documents",
      "What prompts can cite. Drop files on this page to add them.",
      chooser(collections, shelf),
      action("Upload…", () => upload(shelf), { kind: "primary" }),
    ),
    card(null, h(".search", searchBox("Search this collection's passages and titles", "", show)), body),
  );
  page.addEventListener("dragover", (event) => event.preventDefault());
  page.addEventListener("drop", (event) => {
    event.preventDefault();
    if (!access.read_only && event.dataTransfer.files.length > 0) upload(shelf, event.dataTransfer.files);
  });
  return page;
}

function chooser(collections, shelf) {
  const here = address("documents", shelf);
  const options = new Map([[here, shelf.collection]]);
  for (const { name, user, documents } of collections) {
    const text = `${name}${user ? `, private to ${user}` : ""} (${number(documents)})`;
    options.set(address("documents", { collection: name, user }), text);
  }
  return select([...options], here, { "aria-label": "Collection", onchange: (event) => location.assign(event.target.value) });
}

export function statusBadge({ passages, valid_from: from, valid_until: until }, unindexed) {
  if (until && new Date(until) <= Date.now()) return badge("expired");
  if (from && new Date(from) > Date.now()) return badge(["valid ", age(from)]);
  if (passages === 0) return badge("no text", "warn");
  if (unindexed === 0) return badge("indexed", "good");
  const title = "It is found by keyword already, and by meaning once its passages are embedded";
  return h("span.badge.warn", { title, "data-live": true }, `embedding ${number(passages - unindexed)} of ${number(passages)}`);
}

function documentTable(shelf, statuses) {
  const name = ({ id, title }) => [link("document", { ...shelf, id }, title ?? id), title && h("small.muted.block", id)];
  return table([
    ["Document", ({ document }) => name(document), "name"],
    ["Status", ({ document, unindexed }) => statusBadge(document, unindexed)],
    ["Source", ({ document }) => document.source],
    ["Chunks", ({ document }) => number(document.passages), "number"],
    ["Updated", ({ document }) => age(document.updated_at), "number"],
  ], statuses);
}

function documentList(shelf) {
  const none = empty("No documents in this collection", "Upload a PDF, an Office file, Markdown, HTML or source code, or run ", code("contextmode ingest FOLDER"), ".");
  return pages(async (next) => {
    const page = await inspect("documents", { ...shelf, next, limit: PAGE });
    return [page.documents.length > 0 ? documentTable(shelf, page.documents) : none, page.next];
  });
}

async function hits(shelf, query) {
  const [{ hits }, { documents: named }] = await Promise.all([
    post("v1/search", { ...shelf, query, memory: false, limit: HITS }),
    inspect("documents", { ...shelf, search: [...query].slice(0, ID_CHARACTERS).join(""), limit: HITS }),
  ]);
  if (hits.length + named.length === 0) return empty("No passage matches");
  const row = ({ id, document, place, score, text }) => {
    const chunk = id.slice(document.length).match(/^#(\d+)$/)?.[1];
    return h(
      "li.item",
      h(".meta", link("document", { ...shelf, id: document, chunk }, document), chunk && h("span", `chunk ${chunk}`), place && h("span", place), h("span.push", `score ${score.toFixed(2)}`)),
      prose(text),
    );
  };
  return [
    named.length > 0 && documentTable(shelf, named),
    h("ul.rows", hits.map(row)),
    h("p.footnote", "The best matches, however poor. A prompt takes only those that are relevant enough."),
  ];
}

function upload(shelf, dropped) {
  const files = h("input", { type: "file", multiple: true, required: true });
  if (dropped) files.files = dropped;
  const collection = h("input", { value: shelf.collection, required: true });
  const reach = shelf.user ? `Only calls for ${shelf.user} will see them.` : "Every user's prompts may cite them.";
  const content = [field("Files", files), field("Collection", collection), h("p.muted", `${reach} A file replaces the document of the same name.`)];
  ask("Upload documents", content, "Upload", async () => {
    const target = { ...shelf, collection: collection.value };
    const faults = [];
    for (const file of files.files) {
      const body = new FormData();
      for (const [name, value] of Object.entries(given({ ...target, file }))) body.append(name, value);
      await send("POST", "v1/documents/upload", { body }).catch((error) => {
        faults.push(error.message.includes(file.name) ? error.message : `${file.name}: ${error.message}`);
      });
    }
    const added = files.files.length - faults.length;
    if (added > 0) {
      toast(`Uploaded ${count(added, "file")}`);
      if (current().parameters.collection === target.collection) refresh();
      else go("documents", target);
    }
    if (faults.length > 0) throw new Error(faults.join("\n"));
  });
}
