// The small pieces that pages are made of.

import { h } from "./dom.js";

const TONES = {
  good: ["ready", "steady", "promoted"],
  busy: ["loading", "starting", "draining", "learning", "collecting", "canary", "shadow"],
  bad: ["unavailable", "failing", "lost", "drifted", "stopped", "rolled back"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state));

export const badge = (state, tone = toneOf(state)) =>
  h("span", { class: `badge ${tone ?? ""}` }, state[0].toUpperCase() + state.slice(1));

export const swatch = (colour) => h("i", { class: `swatch series-${colour}` });

export const notice = (tone, ...text) => h("p", { class: `notice ${tone}` }, text);

export const empty = (title, ...text) =>
  h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text));

export const card = (title, ...body) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), body);

export const field = (label, control) => h("label", {}, h("span", {}, label), control);

export const choice = (values) =>
  h(
    "select",
    {},
    values.map((value) => h("option", { value }, value)),
  );

export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/** The columns from `firstNumber` on are set to the right. */
export function table(titles, rows, firstNumber = Infinity) {
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h(tag, { class: at >= firstNumber && "number" }, cell)),
    );
  const body = h(
    "tbody",
    {},
    rows.map((cells) => row("td", cells)),
  );
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, row("th", titles)), body));
}

/** A form that is never sent by the browser, so nothing that is typed can end up in an address. */
export function form(attributes, submit, ...body) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, body);
}

export const link = (place) => `#${new URLSearchParams(place)}`;
