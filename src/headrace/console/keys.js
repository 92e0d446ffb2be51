// The page on which keys are given, and what is shown where one is lacking.

import { explain, read } from "./api.js";
import { h, show } from "./dom.js";
import { keep, keyFor, keyring } from "./keyring.js";
import { card, empty, field, form, link, notice, table } from "./parts.js";

const OPENS = {
  infer: "Charts, and running models",
  control: "Why a load failed",
  admin: "Rollouts and drift",
};

export function lacking(right) {
  const kind = right === "infer" ? "a key with the right to inference" : "an admin key";
  const hint = right !== "infer" && " A server gets one from --admin-key or --key-file.";
  return empty(
    `This needs ${kind}`,
    h("a", { href: link({ tab: "keys" }) }, "Add a key"),
    ".",
    hint,
  );
}

function accessTo(right) {
  if (keyring[0].rights.includes(right)) return "Open to all";
  return keyFor(right) ? `Open, with the key ${keyFor(right).name}` : "Needs a key";
}

/** Keys may be changed or revoked while the page is open, and the server may be another. */
export const learnRights = () =>
  Promise.all(keyring.map(async (key) => Object.assign(key, await read("ui/data/key", key))));

export function keysPage(refresh) {
  const secret = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    autofocus: true,
  });
  const [title, outcome, held] = [
    h("h1"),
    h("div", { role: "alert" }),
    h("div", { class: "stack" }),
  ];

  async function add() {
    const key = { secret: secret.value.trim() };
    try {
      // A header can hold nothing else, and no key does.
      if (/^[!-~]+$/.test(key.secret)) Object.assign(key, await read("ui/data/key", key));
    } catch (error) {
      return show(outcome, notice("bad", explain(error)));
    }
    if (!key.name) return show(outcome, notice("bad", "The server does not know this key."));
    keep([...keyring.slice(1).filter((each) => each.secret !== key.secret), key]);
    secret.value = "";
    show(outcome);
    refresh();
  }

  function forget() {
    keep([]);
    // That also drops all that the keys have shown.
    location.reload();
  }

  function update() {
    const rows = Object.entries(OPENS).map(([right, what]) => [what, accessTo(right)]);
    const isStale = keyring.some((key) => key.secret && !key.name);
    show(title, keyFor("inspect") ? "Keys" : "This server needs a key");
    show(
      held,
      isStale && notice("bad", "The server no longer knows a key that was given here."),
      card("Access", table(["What", "In this tab"], rows)),
      keyring.length > 1 && h("p", {}, h("button", { onclick: forget }, "Forget keys")),
    );
  }

  const about = h(
    "p",
    { class: "quiet" },
    "Keys stay in this tab. Add both an API key and an admin key to see everything.",
  );
  const entry = form(
    { class: "row" },
    add,
    field("Key", secret),
    h("button", { class: "primary" }, "Add key"),
  );
  return { node: h("div", { class: "stack narrow" }, title, about, entry, outcome, held), update };
}
