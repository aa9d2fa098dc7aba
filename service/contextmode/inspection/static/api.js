// Requests to the server that sent this page.

const KEY = "contextmode.key";
const ROOT = new URL("..", import.meta.url);

export const access = { tenant: null, read_only: false, key: null };

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function setKey(key) {
  if (key) sessionStorage.setItem(KEY, key);
  else sessionStorage.removeItem(KEY);
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export const given = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null && value !== ""));

export async function send(method, path, { query = {}, ...options } = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(given(query));
  const headers = { ...options.headers };
  if (hasKey()) headers.authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const response = await fetch(url, { ...options, method, headers, cache: "no-store" }).catch(() => {
    throw new Refusal(0, "The server cannot be reached. Is contextmode serve still running?");
  });
  if (response.ok) return response;
  if (response.status === 401 && path !== "v1/access") dispatchEvent(new Event("signedout"));
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

const parsed = (response) => (response.status === 204 ? null : response.json());

export const get = (path, query) => send("GET", path, { query }).then(parsed);
export const remove = (path, query) => send("DELETE", path, { query }).then(parsed);
export const inspect = (what, query) => get(`v1/inspect/${what}`, query);

export function post(path, fields = {}) {
  const headers = { "content-type": "application/json" };
  return send("POST", path, { headers, body: JSON.stringify(given(fields)) }).then(parsed);
}

export function userPath(user) {
  if (/^\.\.?$/.test(user)) {
    throw new Refusal(0, "A browser cannot put this id in a path. Use the command line.");
  }
  return `v1/users/${encodeURIComponent(user)}`;
}
