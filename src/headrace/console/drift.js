// How a model's traffic compares with its baseline.

import { h } from "./dom.js";
import { moment, percent, whole } from "./format.js";
import { managedPanel } from "./managed.js";
import { badge, card, empty, facts, notice, swatch } from "./parts.js";

const MOST_FEATURES = 12;

export const driftPanel = (model) => managedPanel(model, "drift", view);

function view(drift, button) {
  if (drift.state === "off") {
    return empty(
      "Drift is not watched",
      "Add a ",
      h("code", {}, "[drift]"),
      " table to the model's serving.toml.",
    );
  }
  const { features } = drift;
  const summary = facts([
    ["State", badge(drift.state)],
    ["Version", drift.version],
    ["Drifted features", `${features.filter((each) => each.drifted).length} of ${features.length}`],
    ["Next window", `${whole(drift.collected)} of ${whole(drift.window)} samples`],
    ["Baseline taken", moment(drift.baseline_taken_at)],
    ["Last scored", moment(drift.scored_at)],
  ]);
  const question = "Drop the baseline, and take the next window as the new one?";
  const retake = button("Take a new baseline", { question, method: "POST", end: "/baseline" });
  const order = features.length > MOST_FEATURES ? `The ${MOST_FEATURES} worst` : "Worst first";
  return [
    drift.problem && notice("bad", drift.problem),
    card("Drift", h("div", { class: "row spread" }, summary, retake)),
    features.length > 0 && [
      h(
        "ul",
        { class: "legend" },
        h("li", {}, order),
        h("li", {}, swatch("plain"), "Baseline"),
        h("li", {}, swatch(0), "Last window"),
      ),
      h("div", { class: "charts" }, features.slice(0, MOST_FEATURES).map(histogram)),
    ],
  ].flat();
}

function histogram({ name, side, score, threshold, drifted, bins, baseline, current }) {
  const shares = (counts) => counts.map((count) => count / (counts.reduce((a, b) => a + b) || 1));
  const [before, now] = [shares(baseline), shares(current)];
  const used = bins
    .map((label, at) => ({ label, before: before[at], now: now[at] }))
    .filter((bin) => bin.before || bin.now);
  const top = Math.max(...before, ...now);
  const bar = (colour, share) =>
    h("i", { class: `series-${colour}`, style: { height: `${(share / top) * 100}%` } });
  const tell = (bin) => `${bin.label}: ${percent(bin.before)} then, ${percent(bin.now)} now`;
  const bars = used.map((bin) =>
    h("div", { title: tell(bin) }, bar("plain", bin.before), bar(0, bin.now)),
  );
  const labelled = used.length > 3 ? [used[0], used.at(-1)] : used;
  return card(
    name,
    h(
      "p",
      { class: "row spread" },
      h(
        "span",
        { class: "quiet" },
        `${side}, distance ${score.toFixed(2)}, limit ${threshold.toFixed(2)}`,
      ),
      badge(drifted ? "drifted" : "steady"),
    ),
    h("div", { class: "bars", role: "img", "aria-label": used.map(tell).join("; ") }, bars),
    h(
      "div",
      { class: labelled === used ? "times each" : "times" },
      labelled.map((bin) => h("span", {}, bin.label)),
    ),
  );
}
