// A model's live charts, with a line for each of an LLM's workers or a tensor model's versions.

import { chart } from "./chart.js";
import { h, show } from "./dom.js";
import { number, percent, seconds } from "./format.js";
import { total } from "./history.js";
import { badge, card, swatch, table } from "./parts.js";
import { isLanguageModel } from "./models.js";

const COLOURS = 8;

// Each is read from one part, or from the total of all. The model's own queue belongs to no worker.
const OF_WORKERS = [
  {
    title: "Throughput",
    unit: "tokens/s",
    format: number,
    least: 10,
    read: (x) => x.generated_tokens,
  },
  {
    title: "Time to first token",
    unit: "mean",
    format: seconds,
    least: 0.01,
    read: (x) => x.first_token_s / x.first_tokens,
  },
  {
    title: "Time between tokens",
    unit: "mean",
    format: seconds,
    least: 0.01,
    read: (x) => x.between_tokens_s / (x.generated_tokens - x.first_tokens),
  },
  {
    title: "Queue",
    unit: "waiting",
    format: number,
    least: 4,
    read: (x) => x.waiting,
    isShared: true,
  },
  {
    title: "KV cache use",
    unit: "of blocks",
    format: percent,
    least: 0.1,
    read: (x) => x.used_blocks / x.blocks,
  },
  {
    title: "Cache hits",
    unit: "of prompt tokens",
    format: percent,
    least: 1,
    read: (x) => x.cached_tokens / x.prompt_tokens,
  },
];
const OF_VERSIONS = [
  { title: "Throughput", unit: "requests/s", format: number, least: 2, read: (x) => x.requests },
  {
    title: "Latency",
    unit: "mean",
    format: seconds,
    least: 0.001,
    read: (x) => x.request_s / x.requests,
  },
  { title: "Failures", unit: "requests/s", format: number, least: 2, read: (x) => x.failures },
  { title: "Queue", unit: "waiting", format: number, least: 4, read: (x) => x.waiting },
  {
    title: "Time in queue",
    unit: "mean",
    format: seconds,
    least: 0.001,
    read: (x) => x.queue_s / x.batched,
  },
  {
    title: "Batch size",
    unit: "mean rows",
    format: number,
    least: 2,
    read: (x) => x.rows / x.batches,
  },
];

export function loadPanel(model) {
  const hasWorkers = isLanguageModel(model);
  const measures = hasWorkers ? OF_WORKERS : OF_VERSIONS;
  const charts = measures.map(chart);
  const [legend, details] = [h("ul", { class: "legend" }), h("div")];

  function update({ history }) {
    const moments = history.of(model.name);
    // Those that have left are drawn until their lines have passed.
    const known = new Map(moments.flatMap((moment) => [...moment.parts]));
    const hasVersions = new Set([...known.values()].map((part) => part.version)).size > 1;
    const lines = [...known].map(([id, { worker, version }], at) => ({
      id,
      name: hasWorkers
        ? worker + (hasVersions ? ` of version ${version}` : "")
        : `Version ${version}`,
      colour: at % COLOURS,
      values: moments.map(({ parts }) => total(parts.has(id) ? [parts.get(id)] : [])),
    }));
    const queue = {
      name: "Server's queue",
      colour: "plain",
      values: moments.map((each) => each.queued),
    };
    const { parts = new Map(), queued } = moments.at(-1) ?? {};
    const now = total(parts.values());

    measures.forEach(({ read, isShared }, at) => {
      const series = lines.map((line) => ({ ...line, values: line.values.map(read) }));
      const figure = isShared ? queued + (read(now) ?? 0) : read(now);
      charts[at].update(
        moments.map((each) => each.at),
        isShared ? [...series, queue] : series,
        figure,
      );
    });
    show(
      legend,
      (hasWorkers ? [...lines, queue] : lines).map((line) =>
        h("li", {}, swatch(line.colour), line.name),
      ),
    );
    show(
      details,
      hasWorkers &&
        workers(
          lines.filter((line) => parts.has(line.id)),
          parts,
        ),
    );
  }

  return {
    node: h(
      "div",
      { class: "stack" },
      legend,
      h(
        "div",
        { class: "charts" },
        charts.map((each) => each.node),
      ),
      details,
    ),
    update,
  };
}

function workers(lines, parts) {
  const rows = lines.map(({ id, name, colour, values }) => {
    const [{ engine, role, state }, now] = [parts.get(id), values.at(-1)];
    const kind = role === "both" ? engine : `${engine}, ${role}`;
    const figures = OF_WORKERS.map(({ format, read }) => format(read(now)));
    return [[swatch(colour), name], badge(state), kind, number(now.running), ...figures];
  });
  const titles = [
    "Running",
    "Tokens/s",
    "First token",
    "Between tokens",
    "Waiting",
    "KV use",
    "Cache hits",
  ];
  return card("Workers", table(["Worker", "State", "Engine", ...titles], rows, 3));
}
