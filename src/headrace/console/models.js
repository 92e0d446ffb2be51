// Models and their versions: the list at the side, the page of them all, and why one does not serve.

import { h, show } from "./dom.js";
import { keyFor } from "./keyring.js";
import { badge, card, empty, link, notice, table, toneOf } from "./parts.js";

export const isLanguageModel = (model) => "adapters" in model;

const kindOf = (model) => (isLanguageModel(model) ? "LLM" : model.backend);

const stateOfVersion = ({ state, reason }) =>
  reason === "unloaded" ? reason : state.toLowerCase();

export const readyVersions = (model) =>
  model.versions.filter((each) => each.state === "READY").map((each) => each.version);

export function stateOf(model) {
  const states = [...model.versions.map(stateOfVersion), model.loading && "loading"];
  return (
    ["ready", "loading", "unloading", "unavailable"].find((each) => states.includes(each)) ??
    "not loaded"
  );
}

/** Each only once. One reason often stands for a version and for the whole load. */
function reasonsOf(model) {
  const reasons = model.versions
    .filter((each) => stateOfVersion(each) === "unavailable")
    .map((each) => each.reason);
  const isNew = model.failure && !reasons.some((each) => model.failure.includes(each));
  return [...new Set(reasons), ...(isNew ? [`The last load failed: ${model.failure}`] : [])];
}

function matching({ models, filter }) {
  const words = filter.toLowerCase().split(/\s+/);
  const textOf = (model) => [model.name, kindOf(model), stateOf(model)].join(" ").toLowerCase();
  return models.filter((model) => words.every((word) => textOf(model).includes(word)));
}

export function sideList(server, isAtAll, currentName) {
  const entry = (href, isCurrent, dot, name, note) => {
    const attributes = { href, title: name, "aria-current": isCurrent && "page" };
    return h("li", {}, h("a", attributes, dot, h("span", {}, name), h("small", {}, note)));
  };
  const entries = matching(server).map((model) => {
    const [{ name }, state] = [model, stateOf(model)];
    const dot = h("i", { class: `dot ${toneOf(state) ?? ""}` });
    const note = state === "ready" ? kindOf(model) : state;
    return entry(link({ model: name }), name === currentName, dot, name, note);
  });
  return [entry("#", isAtAll, null, "All models", server.models.length), ...entries];
}

export const versionBadges = (model) =>
  model.versions
    .filter((each) => each.version)
    .map((each) =>
      badge(`version ${each.version} ${stateOfVersion(each)}`, toneOf(stateOfVersion(each))),
    );

export function reasonNotices(model) {
  const reasons = reasonsOf(model);
  const hint =
    reasons.length > 0 && !keyFor("control") && notice("", "An admin key shows the reason.");
  return [...reasons.map((reason) => notice("bad", reason)), hint];
}

export function modelsPage() {
  const node = h("div", { class: "stack" });

  function update(server) {
    const rows = matching(server).map((model) => [
      h("a", { href: link({ model: model.name }), class: "name" }, model.name),
      badge(stateOf(model)),
      kindOf(model),
      h("div", { class: "row" }, versionBadges(model)),
      h("div", { class: "reason" }, reasonsOf(model).join("\n")),
    ]);
    const ready = server.models.filter((model) => stateOf(model) === "ready").length;
    const title = `${ready} of ${server.models.length} ready`;
    let body = card(title, table(["Model", "State", "Kind", "Versions", "Reason"], rows));
    if (!server.models.length)
      body = empty("No models", "The server has none, or none that this key may call.");
    else if (!rows.length)
      body = empty("No model matches", "The filter looks at names, kinds and states.");
    show(node, h("h1", {}, "Models"), body);
  }

  return { node, update };
}
