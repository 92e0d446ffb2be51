// Requests to the server that the page came from.

const PATIENCE_MS = 15000;

export class Refusal extends Error {}

export const modelPath = (root, name) => `${root}/models/${encodeURIComponent(name)}`;

export const explain = (error) =>
  error instanceof TypeError ? "The server does not answer." : error.message;

/** OpenAI's errors are objects, and those of the v2 protocol are strings. */
export const messageOf = (error) => error?.message ?? error;

/** `body` is JSON as text. An answer other than a success throws a Refusal. */
export async function send(path, key, { body, method = body ? "POST" : "GET", signal } = {}) {
  const headers = {};
  if (key?.secret) headers.authorization = `Bearer ${key.secret}`;
  if (body) headers["content-type"] = "application/json";
  const response = await fetch(`../${path}`, { method, headers, body, signal });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new Refusal(messageOf(answer?.error) ?? `The server answered ${response.status}.`);
}

export async function read(path, key) {
  return (await send(path, key, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

/** The data of each server-sent event. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield line.slice(6);
  }
}
