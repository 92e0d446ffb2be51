// The page's life: ask the server, and show the page that the address names.

import { Refusal, read } from "./api.js";
import { show } from "./dom.js";
import { History } from "./history.js";
import { keyFor } from "./keyring.js";
import { keysPage, learnRights } from "./keys.js";
import { modelPage } from "./model.js";
import { modelsPage, sideList } from "./models.js";
import { badge, link, notice } from "./parts.js";

const LOAD_EVERY_MS = 1000;
const MODELS_EVERY_MS = 2000;
const GONE = "The server does not answer. This is what it last said; the console keeps trying.";
const HEALTH = {
  ready: ["ready", "good"],
  unready: ["not ready", "busy"],
  locked: ["locked", ""],
  gone: ["no answer", "bad"],
};

const server = {
  state: "",
  version: "",
  trouble: "",
  models: [],
  filter: "",
  history: new History(),
};
const byId = (id) => document.getElementById(id);
let page = {};

function render() {
  if (!server.state) return;
  const place = new URLSearchParams(location.hash.slice(1));
  const wantsKey = server.state === "locked" || place.get("tab") === "keys";
  const name = wantsKey ? null : place.get("model");
  const id = wantsKey ? "keys" : name === null ? "models" : `model ${name}`;
  if (id !== page.id) {
    page.close?.();
    page = {
      id,
      ...(wantsKey ? keysPage(askModels) : name === null ? modelsPage() : modelPage(name)),
    };
    byId("page").replaceChildren(page.node);
    document.title = name === null ? "Headrace" : `${name} · Headrace`;
    document.body.className = id.split(" ")[0];
  }
  page.update(server, place);
  show(byId("release"), server.version);
  show(byId("health"), badge(...HEALTH[server.state]));
  show(byId("trouble"), server.trouble && notice("bad", server.trouble));
  show(byId("models"), sideList(server, id === "models", name));
}

async function askModels() {
  try {
    await learnRights();
    // An admin key sees every model, and why one failed.
    const key = keyFor("control") ?? keyFor("inspect");
    const answer = key ? await read("ui/data/models", key) : { state: "locked", models: [] };
    if (!server.state && !location.hash && answer.models.length === 1) {
      history.replaceState(null, "", link({ model: answer.models[0].name }));
    }
    Object.assign(server, answer, { trouble: "" });
  } catch (error) {
    server.state = error instanceof Refusal ? "unready" : "gone";
    server.trouble = error instanceof Refusal ? error.message : GONE;
  }
  render();
}

async function askLoad() {
  const key = keyFor("infer");
  server.history.add(key ? await read("ui/data/load", key).catch(() => []) : []);
  render();
}

/** One request at a time, so that a slow server is asked less. */
async function repeat(work, everyMs) {
  for (;;) {
    await work();
    await new Promise((resolve) => setTimeout(resolve, everyMs));
  }
}

addEventListener("hashchange", () => {
  render();
  // Or a keyboard would have to pass every model in the list.
  const main = document.querySelector("main");
  (main.querySelector(".tabs [aria-current], [autofocus]") ?? main).focus();
  main.scrollTop = 0;
});
byId("filter").addEventListener("input", (event) => {
  server.filter = event.target.value;
  render();
});

await askModels();
repeat(askLoad, LOAD_EVERY_MS);
repeat(() => document.hidden || askModels().then(() => page.poll?.()), MODELS_EVERY_MS);
