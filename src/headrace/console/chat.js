// The playground. A model with no chat template is given each prompt alone, to continue.

import { explain } from "./api.js";
import { h, show } from "./dom.js";
import { number, seconds, whole } from "./format.js";
import { generate } from "./generation.js";
import { card, choice, empty, facts, field, form, notice } from "./parts.js";

// One that is left empty is not sent, so the model's own default holds.
const SAMPLING = [
  ["temperature", "Temperature", { min: 0, step: "any" }],
  ["top_p", "Top p", { min: 0, max: 1, step: "any" }],
  ["max_tokens", "Max tokens", { min: 1 }],
  ["seed", "Seed", {}],
];

export function chatPanel(model) {
  const isChat = model.text === "chat";
  const log = h("div", { class: "log", role: "log", "aria-label": "Conversation", tabindex: 0 });
  const target = choice([]);
  const system = h("textarea", { rows: 4 });
  const sampling = SAMPLING.map(([, , limits]) =>
    h("input", { type: "number", placeholder: "default", ...limits }),
  );
  const prompt = h("textarea", {
    rows: 2,
    "aria-label": "Message",
    placeholder: "Enter sends; Shift+Enter adds a line",
    onkeydown,
  });
  const sendButton = h("button", { class: "primary" }, "Send");
  const stopButton = h("button", { type: "button", hidden: true, onclick: stop }, "Stop");
  let messages, running;

  function onkeydown(event) {
    if (event.key === "Escape") stop();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    node.requestSubmit();
  }

  function stop() {
    running?.abort();
  }

  function clear() {
    stop();
    messages = [];
    const hint = isChat
      ? "Each answer shows its timing, its cached tokens and its worker."
      : "This model has no chat template, so it continues the text.";
    log.replaceChildren(empty(isChat ? "Say something" : "Write a prompt", hint));
  }

  function setRunning(controller) {
    running = controller;
    [sendButton.hidden, stopButton.hidden, log.ariaBusy] = [!!running, !running, !!running];
    if (document.activeElement.hidden) prompt.focus();
  }

  function requestFor(asked) {
    const given = SAMPLING.map(([name], at) => [name, sampling[at].valueAsNumber]).filter(
      ([, value]) => !isNaN(value),
    );
    const opening = system.value ? [{ role: "system", content: system.value }] : [];
    const text = isChat
      ? { messages: [...opening, ...messages, asked] }
      : { prompt: asked.content };
    return { model: target.value, ...text, ...Object.fromEntries(given) };
  }

  async function ask() {
    if (running || !prompt.value.trim()) return;
    const [asked, kept] = [{ role: "user", content: prompt.value }, messages];
    const [answer, bubble] = [{ content: "", reasoning: "" }, h("article", { class: "answer" })];
    const changed = () => {
      const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      show(bubble, describe(answer));
      if (isAtEnd) log.scrollTop = log.scrollHeight;
    };
    log.querySelector(".empty")?.remove();
    log.append(h("article", { class: "asked" }, asked.content), bubble);
    log.scrollTop = log.scrollHeight;
    prompt.value = "";
    setRunning(new AbortController());
    try {
      await generate(requestFor(asked), answer, changed, running.signal);
    } catch (error) {
      if (running.signal.aborted) answer.finish = "stopped by you";
      else answer.error = explain(error);
    }
    // Templates want turns to alternate, so a message that got no answer is handed back.
    if (answer.content) kept.push(asked, { role: "assistant", content: answer.content });
    else if (answer.error) prompt.value ||= asked.content;
    setRunning(null);
    changed();
  }

  const settings = card(
    "Settings",
    field("Model or adapter", target),
    isChat && field("System prompt", system),
    h(
      "div",
      { class: "pairs" },
      SAMPLING.map(([, label], at) => field(label, sampling[at])),
    ),
    h("button", { type: "button", onclick: clear }, "New chat"),
  );
  const composer = h("div", { class: "composer" }, prompt, sendButton, stopButton);
  const node = form(
    { class: "playground" },
    ask,
    h("div", { class: "card talk" }, log, composer),
    settings,
  );
  clear();

  function update(server, { name, adapters = [] }) {
    show(target, [...choice([name, ...adapters]).children]);
    target.parentNode.hidden = !adapters.length;
  }

  return { node, update, close: stop };
}

function describe({ content, reasoning, error, finish, usage, worker, firstS, lastS }) {
  const cached = usage?.prompt_tokens_details?.cached_tokens;
  const figures = [
    ["First token", seconds(firstS)],
    ["Tokens/s", number((usage?.completion_tokens - 1) / (lastS - firstS))],
    ["Tokens", whole(usage?.completion_tokens)],
    ["Cached", usage ? `${whole(cached)} of ${whole(usage.prompt_tokens)}` : "–"],
    ["Worker", worker ?? "–"],
    ["Finish", finish ?? "–"],
  ];
  return [
    reasoning && h("p", { class: "reasoning" }, reasoning),
    h("p", { class: "text" }, content),
    error ? notice("bad", error) : facts(figures),
  ];
}
