// A form that runs a tensor model, made from its metadata.

import { events, explain, modelPath, read, send } from "./api.js";
import { h, show } from "./dom.js";
import { seconds, whole } from "./format.js";
import { keyFor } from "./keyring.js";
import { readyVersions } from "./models.js";
import { card, choice, empty, facts, field, form, notice } from "./parts.js";
import { exampleOf, objectOf, parseExactly, readTensor } from "./tensor_text.js";

const MOST_SHOWN = 1000;
const MOST_RESPONSES = 200;
const ONE_WHOLE_SEQUENCE = '{"sequence_id": 1, "sequence_start": true, "sequence_end": true}';

export function tensorsPanel(model) {
  const [version, fields, result] = [
    choice([]),
    h("div", { class: "stack" }),
    h("div", { class: "stack", role: "status" }),
  ];
  const parameters = h("input", { class: "code", spellcheck: "false" });
  const path = () => `${modelPath("v2", model.name)}/versions/${version.value}`;
  let described = {};
  let running;

  async function describe() {
    const mine = (described = { version: version.value });
    if (!mine.version) return;
    try {
      const [metadata, config] = await Promise.all(
        ["", "/config"].map((end) => read(path() + end, keyFor("infer"))),
      );
      if (mine !== described) return;
      const isOptional = ({ name }) =>
        config.input.some((each) => each.name === name && each.optional);
      mine.inputs = metadata.inputs.map((each) => inputFields(each, isOptional(each)));
      mine.isDecoupled = config.model_transaction_policy?.decoupled;
      parameters.value = config.sequence_batching ? ONE_WHOLE_SEQUENCE : "{}";
      fields.replaceChildren(...mine.inputs.map((each) => each.node));
    } catch (error) {
      // The next update asks again.
      if (mine === described) described = {};
      fields.replaceChildren(notice("bad", explain(error)));
    }
  }

  async function run() {
    running?.abort();
    const { signal } = (running = new AbortController());
    const began = performance.now();
    const took = () => facts([["Round trip", seconds((performance.now() - began) / 1000)]]);
    const post = (end, body) => send(path() + end, keyFor("infer"), { body, signal });
    show(result, h("p", { class: "quiet" }, "Running…"));
    try {
      const inputs = (described.inputs ?? []).flatMap((each) => each.read());
      const given = ["parameters", parameters.value.trim() || "{}"];
      if (described.isDecoupled) {
        const response = await post(
          "/generate_stream",
          objectOf([...inputs.map(({ name, data }) => [name, data]), given]),
        );
        const lines = [];
        for await (const line of events(response)) {
          if (lines.push(line) > MOST_RESPONSES) lines.shift();
          show(result, h("pre", { tabindex: 0 }, lines.join("\n")));
        }
        show(
          result,
          h("pre", { tabindex: 0 }, lines.join("\n") || "The model sent no response."),
          took(),
        );
      } else {
        const response = await post(
          "/infer",
          objectOf([["inputs", `[${inputs.map((each) => each.json)}]`], given]),
        );
        show(result, parseExactly(await response.text()).outputs.map(output), took());
      }
    } catch (error) {
      if (!signal.aborted) show(result, notice("bad", explain(error)));
    }
  }

  function update(server, latest) {
    const versions = readyVersions(latest).reverse();
    const chosen = version.value;
    show(version, [...choice(versions).children]);
    if (versions.includes(chosen)) version.value = chosen;
    if (version.value !== described.version) describe();
  }

  version.addEventListener("change", describe);
  show(result, empty("No outputs yet", "The inputs start as an example that fits the model."));
  const actions = h(
    "div",
    { class: "row" },
    field("Version", version),
    field("Parameters", parameters),
    h("button", { class: "primary" }, "Run"),
  );
  const node = form(
    { class: "halves" },
    run,
    card("Inputs", actions, fields),
    card("Outputs", result),
  );
  return { node, update, close: () => running?.abort() };
}

const heading = ({ name, datatype, shape }) => [
  h("b", {}, name),
  " ",
  h("code", {}, `${datatype} [${shape.join(", ")}]`),
];

function inputFields(spec, isOptional) {
  const example = exampleOf(spec);
  const shape = h("input", { class: "code", value: example.shape });
  const values = h("textarea", { class: "code", rows: 2, spellcheck: "false" }, example.values);
  const isSent = h("input", { type: "checkbox", checked: !isOptional });

  function readInput() {
    if (!isSent.checked) return [];
    const { name, datatype } = spec;
    const tensor = readTensor(name, shape.value, values.value);
    const head = Object.entries({ name, datatype, shape: tensor.shape }).map(([key, value]) => [
      key,
      JSON.stringify(value),
    ]);
    return [{ name, data: tensor.data, json: objectOf([...head, ["data", tensor.data]]) }];
  }

  const node = h(
    "fieldset",
    {},
    h("legend", {}, heading(spec)),
    field("Shape", shape),
    field("Values, or one for all", values),
    isOptional && h("label", { class: "check" }, isSent, "Send this optional input"),
  );
  return { node, read: readInput };
}

function output(tensor) {
  const shown = tensor.data
    .slice(0, MOST_SHOWN)
    .map(tensor.datatype === "BYTES" ? (each) => JSON.stringify(each) : String);
  const more = tensor.data.length - shown.length;
  return h(
    "div",
    {},
    h("p", {}, heading(tensor)),
    h("pre", { tabindex: 0 }, shown.join(", "), more > 0 && `, and ${whole(more)} more`),
  );
}
