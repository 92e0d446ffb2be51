// One model's page: its state, and a tab for each thing that can be seen or done.

import { chatPanel } from "./chat.js";
import { h, show } from "./dom.js";
import { driftPanel } from "./drift.js";
import { whole } from "./format.js";
import { keyFor } from "./keyring.js";
import { lacking } from "./keys.js";
import { loadPanel } from "./load.js";
import { isLanguageModel, reasonNotices, stateOf, versionBadges } from "./models.js";
import { badge, empty, link } from "./parts.js";
import { rolloutPanel } from "./rollout.js";
import { tensorsPanel } from "./tensors.js";

const serves = (model) => model.backend;
const takesText = (model) => model.text;
const takesTensors = (model) => serves(model) && !isLanguageModel(model);
// Going back a version may cure a model that failed to load.
const rollsOut = (model) =>
  model.rolls_out && (serves(model) || (keyFor("admin") && stateOf(model) === "unavailable"));

// `make(model)` gives a panel: its `node` and `update(server, model)`, and maybe `poll` and `close`.
const TABS = [
  { id: "load", title: "Load", right: "infer", suits: serves, make: loadPanel },
  { id: "playground", title: "Playground", right: "infer", suits: takesText, make: chatPanel },
  { id: "tensors", title: "Try it", right: "infer", suits: takesTensors, make: tensorsPanel },
  { id: "rollout", title: "Rollout", right: "admin", suits: rollsOut, make: rolloutPanel },
  { id: "drift", title: "Drift", right: "admin", suits: serves, make: driftPanel },
];

export function modelPage(name) {
  const [head, body] = [h("div", { class: "stack" }), h("div")];
  // Panels are kept while the page is, so a chat outlasts a look at the charts, and a restart.
  const panels = new Map();
  let panel;

  function panelFor(tab, model) {
    if (!keyFor(tab.right)) return { node: lacking(tab.right) };
    const id = `${tab.id} ${isLanguageModel(model)}`;
    if (!panels.has(id)) panels.set(id, tab.make(model));
    return panels.get(id);
  }

  function update(server, place) {
    const model = server.models.find((each) => each.name === name);
    const tabs = TABS.filter((each) => model && each.suits(model));
    const tab = tabs.find((each) => each.id === place.get("tab")) ?? tabs[0];
    const links = tabs.map(({ id, title }) =>
      h(
        "a",
        { href: link({ model: name, tab: id }), "aria-current": id === tab.id && "page" },
        title,
      ),
    );
    show(
      head,
      h("div", { class: "row title" }, h("h1", {}, name), model && summary(model)),
      model && reasonNotices(model),
      tab && h("nav", { class: "tabs", "aria-label": "Tabs" }, links),
    );
    panel = tab ? panelFor(tab, model) : { node: absence(model) };
    // An equal node will do only for a message: a panel's own nodes have state.
    const old = body.firstChild;
    if (old !== panel.node && (panel.update || !old?.isEqualNode(panel.node))) {
      body.replaceChildren(panel.node);
      panel.poll?.();
    }
    panel.update?.(server, model);
  }

  return {
    node: h("div", { class: "stack" }, head, body),
    update,
    poll: () => panel?.poll?.(),
    close: () => panels.forEach((each) => each.close?.()),
  };
}

function summary(model) {
  const badges = versionBadges(model);
  const about = [model.backend, model.context > 0 && `context of ${whole(model.context)} tokens`];
  return [
    ...(badges.length ? badges : [badge(stateOf(model))]),
    h("span", { class: "quiet" }, about.filter(Boolean).join(" · ")),
  ];
}

function absence(model) {
  if (!model) return empty("No such model", "It does not exist, or this key may not call it.");
  if (stateOf(model) === "loading") return empty("The model is loading", "This page will follow.");
  return empty("No version is in service", "There is nothing to chart or try until one is loaded.");
}
