// Tensors to and from JSON as text. JavaScript's numbers would round 64-bit integers.

const MOST_ELEMENTS = 1 << 24;
const MOST_LISTED = 64;
// Servers write NaN and Infinity, as Triton's clients expect, though JSON has neither.
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?Infinity|NaN|-?\d[\d.eE+-]*)/g;

const countOf = (shape) => shape.reduce((product, size) => product * size, 1);

/** As JSON.parse, but each number is the string that spelled it. */
export const parseExactly = (text) =>
  JSON.parse(text.replace(TOKEN, (token, digits) => (digits ? `"${digits}"` : token)));

/** A shape and values that suit an input. Zero is a valid index and a valid token. */
export function exampleOf({ datatype, shape: declared }) {
  const shape = declared.map((size) => (size < 0 ? 1 : size));
  const value =
    { BOOL: "false", BYTES: '"text"' }[datatype] ?? (datatype.includes("INT") ? "0" : "0.5");
  const count = countOf(shape);
  return {
    shape: shape.join(", "),
    values: Array(count > MOST_LISTED ? 1 : count)
      .fill(value)
      .join(", "),
  };
}

/** The shape, and the data as JSON. One value alone fills the tensor. */
export function readTensor(name, shapeText, valuesText) {
  const sizes = shapeText.match(/[^\s,[\]]+/g) ?? [];
  if (!sizes.every((size) => /^\d+$/.test(size)))
    throw new Error(`The shape of ${name} must be whole numbers, with commas.`);
  const shape = sizes.map(Number);
  if (countOf(shape) > MOST_ELEMENTS)
    throw new Error(`The shape of ${name} is too large for this form.`);
  let values;
  try {
    values = parseExactly(`[${valuesText}]`);
  } catch {
    throw new Error(
      `The values of ${name} must be as in JSON, with commas, and with text in double quotes.`,
    );
  }
  const fills = values.length === 1 && !Array.isArray(values[0]);
  return {
    shape,
    data: `[${fills ? Array(countOf(shape)).fill(valuesText.trim()).join() : valuesText}]`,
  };
}

/** A JSON object, from values that are JSON already. */
export const objectOf = (pairs) =>
  `{${pairs.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join()}}`;
