import { setKey } from "../api.js";
import { h } from "../dom.js";
import { code, failure, field } from "../parts.js";
import { brand } from "../shell.js";

export default function signIn(proceed, refused) {
  const key = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  function submit(event) {
    event.preventDefault();
    setKey(key.value.trim());
    proceed();
  }
  document.title = "Sign in · contextmode";
  return h("main.sign-in", h(
    "form.card.stack",
    { onsubmit: submit },
    h("h1.brand", brand()),
    field("API key", key),
    refused && failure({ message: "That key is unknown or revoked." }),
    h("button.primary", "Sign in"),
    h("p.muted", "This tab keeps the key until it is closed. To make one, run ", code("contextmode keys create"), "."),
  ));
}
