// One streamed answer from OpenAI's routes, timed as the browser sees it.

import { events, messageOf, send } from "./api.js";
import { keyFor } from "./keyring.js";

/** Fills in `answer`, and calls `changed` after each piece. */
export async function generate(request, answer, changed, signal) {
  const path = request.messages ? "v1/chat/completions" : "v1/completions";
  const body = JSON.stringify({
    ...request,
    stream: true,
    stream_options: { include_usage: true },
  });
  const began = performance.now();
  const response = await send(path, keyFor("infer"), { body, signal });
  answer.worker = response.headers.get("x-headrace-worker");
  for await (const data of events(response)) {
    if (data === "[DONE]") return;
    const { choices, usage, error } = JSON.parse(data);
    if (error) throw new Error(messageOf(error));
    const [{ delta, text, finish_reason } = {}] = choices;
    const [content, reasoning] = [delta?.content ?? text ?? "", delta?.reasoning ?? ""];
    if (content || reasoning) {
      answer.lastS = (performance.now() - began) / 1000;
      answer.firstS ??= answer.lastS;
    }
    answer.content += content;
    answer.reasoning += reasoning;
    answer.finish = finish_reason ?? answer.finish;
    answer.usage = usage ?? answer.usage;
    changed();
  }
  throw new Error("The answer was cut short.");
}
