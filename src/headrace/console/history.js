// The last minutes of every model's counts, and the rates and means that follow from them.

export const KEPT_S = 300;

// Each figure is over this long, or a model with few requests would show only specks.
const WINDOW_S = 10;

const idOf = (part) => `${part.version} ${part.worker ?? ""}`;

export class History {
  #samples = [];

  /** With no models, it leaves a gap: the server did not answer. */
  add(models, at = Date.now() / 1000) {
    this.#samples = this.#samples.filter((each) => each.at > at - KEPT_S - WINDOW_S);
    this.#samples.push({ at, models: new Map(models.map((model) => [model.name, model])) });
  }

  /** For each moment: its `queued`, and by id its parts, each with its `rates` a second. */
  of(name) {
    const trails = new Map();
    return this.#samples.map(({ at, models }) => {
      const model = models.get(name);
      const parts = new Map(model?.parts.map((part) => [idOf(part), { ...part }]));
      for (const id of trails.keys()) if (!parts.get(id)?.counts) trails.delete(id);
      for (const [id, part] of parts) {
        if (!part.counts) continue;
        trails.set(id, extended(trails.get(id) ?? [], { at, counts: part.counts }));
        part.rates = ratesAlong(trails.get(id));
      }
      return { at, queued: model?.queued, parts };
    });
  }
}

/** A count that has fallen is of a new worker, or of a version that was loaded again. */
function extended(trail, point) {
  const before = trail.at(-1)?.counts ?? {};
  if (Object.keys(before).some((name) => point.counts[name] < before[name])) return [point];
  while (trail.length > 1 && trail[1].at <= point.at - WINDOW_S) trail.shift();
  return [...trail, point];
}

function ratesAlong(trail) {
  const [first, last] = [trail[0], trail.at(-1)];
  const rate = (name) => (last.counts[name] - first.counts[name]) / (last.at - first.at);
  return Object.fromEntries(Object.keys(last.counts).map((name) => [name, rate(name)]));
}

/** Several parts as one, with rates and levels side by side. What none of them has is absent. */
export function total(parts) {
  const sums = {};
  for (const part of parts) {
    for (const [name, value] of Object.entries({ ...part.rates, ...part.levels })) {
      if (Number.isFinite(value)) sums[name] = (sums[name] ?? 0) + value;
    }
  }
  return sums;
}
