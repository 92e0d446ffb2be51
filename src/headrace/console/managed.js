// A panel that follows one document under /admin, and has buttons that change it.

import { explain, modelPath, read, send } from "./api.js";
import { h, show } from "./dom.js";
import { keyFor } from "./keyring.js";
import { notice } from "./parts.js";

/** `view(document, button)` draws it. A button asks before it sends its request. */
export function managedPanel(model, topic, view) {
  const path = `${modelPath("admin", model.name)}/${topic}`;
  const [outcome, body] = [h("div", { role: "alert" }), h("div", { class: "stack" })];
  const actions = new Map();
  let asked = 0;

  async function poll() {
    const mine = ++asked;
    const shown = await read(path, keyFor("admin")).then(
      (answer) => () => view(answer, button),
      (error) => () => notice("bad", explain(error)),
    );
    if (mine === asked) show(body, shown());
  }

  async function act(label) {
    const { question, end = "", ...request } = actions.get(label);
    if (!confirm(question)) return;
    show(outcome, notice("", "Waiting for the server…"));
    try {
      await send(path + end, keyFor("admin"), request);
      show(outcome);
    } catch (error) {
      show(outcome, notice("bad", explain(error)));
    }
    await poll();
  }

  // A button outlasts a poll, so it finds its action by its label, as that is now.
  function button(label, action, attributes = {}) {
    actions.set(label, action);
    return h("button", { ...attributes, "data-action": label, onclick: () => act(label) }, label);
  }

  return { node: h("div", { class: "stack" }, outcome, body), update() {}, poll };
}
