// Modal dialogs. The browser keeps the focus inside one, and closes it on Escape.

import { fill, h } from "./dom.js";
import { failure } from "./parts.js";

export function modal(label, ...content) {
  const dialog = h("dialog", { "aria-label": label, closedby: "any" }, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Stays open, with the server's reason, until `work` succeeds or the person gives up. */
export function ask(title, content, verb, work, kind = "primary") {
  const fault = h("div");
  const submit = h(`button.${kind}`, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form.stack", h("h2", title), content, fault, h(".actions.end", cancel, submit));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await work();
      dialog.close();
    } catch (error) {
      fill(fault, failure(error));
      submit.disabled = false;
    }
  });
  const dialog = modal(title, form);
}
