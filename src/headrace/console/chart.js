// A line chart over time. The plot stretches to its box, and all text is outside it, as HTML.

import { h, show, svg } from "./dom.js";
import { KEPT_S } from "./history.js";
import { swatch } from "./parts.js";

const SPANS_S = [60, 120, KEPT_S];

/** The least top of an axis that is as round as its half. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 0.9999);
}

const ago = (s) => (s < 60 ? `${Math.round(s)} s ago` : `${+(s / 60).toFixed(1)} min ago`);

/** A stroke with a wash under it, for each run of values between gaps. */
function line({ colour, values }, xs, top) {
  const runs = [[]];
  values.forEach((value, n) => {
    if (!Number.isFinite(value) || xs[n] < 0) runs.push([]);
    else runs.at(-1).push([xs[n].toFixed(2), (100 - (value / top) * 100).toFixed(2)]);
  });
  const path = (kind, ending) => {
    const d = runs.filter((run) => run.length).map((run) => `M${run.join("L")}${ending(run)}`);
    return svg("path", { class: kind, d: d.join("") });
  };
  // A step of nothing lets a lone point show.
  const paths = [path("wash", (run) => `V100H${run[0][0]}`), path("stroke", () => "h0")];
  return svg("g", { class: `series-${colour}` }, paths);
}

/** `least` is the lowest that the axis may reach. */
export function chart({ title, unit, format, least }) {
  const [figure, scale, times] = [
    h("p"),
    h("div", { class: "scale" }),
    h("div", { class: "times" }),
  ];
  const lines = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  const probe = h("div");
  let drawn, pointer;

  const onpointermove = (event) => {
    const box = lines.getBoundingClientRect();
    pointer = ((event.clientX - box.left) / box.width) * 100;
    showProbe();
  };
  const onpointerleave = () => {
    pointer = undefined;
    showProbe();
  };

  function showProbe() {
    if (pointer === undefined || !drawn?.xs.length) return show(probe);
    const { xs, series, spanS } = drawn;
    const at = xs.reduce(
      (best, x, n) => (Math.abs(x - pointer) < Math.abs(xs[best] - pointer) ? n : best),
      0,
    );
    const rows = series.map((each) =>
      h(
        "p",
        {},
        swatch(each.colour),
        h("span", {}, each.name),
        h("b", {}, format(each.values[at])),
      ),
    );
    const attributes = {
      class: `probe ${xs[at] > 50 ? "before" : ""}`,
      style: { left: `${xs[at]}%` },
    };
    show(
      probe,
      h("div", attributes, h("div", {}, h("small", {}, ago(spanS * (1 - xs[at] / 100))), rows)),
    );
  }

  /** Each series has a value for each moment, and one that is not a number is a gap. */
  function update(moments, series, now) {
    const end = moments.at(-1);
    const spanS = SPANS_S.find((each) => end - moments[0] <= each * 1.25) ?? SPANS_S[0];
    const xs = moments.map((at) => 100 - ((end - at) / spanS) * 100);
    const seen = series.flatMap((each) =>
      each.values.filter((value, n) => xs[n] >= 0 && Number.isFinite(value)),
    );
    const top = roundUp(seen.reduce((a, b) => Math.max(a, b), least));
    show(figure, h("b", {}, format(now)), " ", unit);
    show(
      scale,
      [top, top / 2, 0].map((value) => h("span", {}, value ? format(value) : "0")),
    );
    show(
      times,
      [ago(spanS), ago(spanS / 2), "now"].map((text) => h("span", {}, text)),
    );
    show(
      lines,
      series.map((each) => line(each, xs, top)),
    );
    plot.classList.toggle("idle", !seen.length);
    drawn = { xs, series, spanS };
    showProbe();
  }

  const plot = h("div", { class: "plot", onpointermove, onpointerleave }, lines, probe);
  const drawing = h("div", { class: "axes", "aria-hidden": "true" }, scale, plot, times);
  const node = h(
    "section",
    { class: "card chart", "aria-label": title },
    h("h2", {}, title),
    figure,
    drawing,
  );
  return { node, update };
}
