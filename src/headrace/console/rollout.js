// A model's rollout: where its traffic goes, how the candidate fares, and the buttons that end it.

import { h } from "./dom.js";
import { moment, percent, seconds, whole } from "./format.js";
import { managedPanel } from "./managed.js";
import { badge, card, facts, notice, swatch, table } from "./parts.js";

const OBJECTIVES = {
  errors: "Errors",
  latency: "Latency",
  first_token: "First token",
  differences: "Differing outputs",
};

export const rolloutPanel = (model) => managedPanel(model, "rollout", view);

function view(rollout, button) {
  const { state, stable, candidate, objectives, shadow } = rollout;
  const isUnderWay = state === "canary" || state === "shadow";
  const promote = {
    question: `Send all traffic to version ${candidate}?`,
    method: "POST",
    end: "/promote",
  };
  const rollBack = {
    question: isUnderWay
      ? `Take version ${candidate} out of service?`
      : `Go back to the version before ${stable}?`,
    method: "POST",
    end: `/rollback?from_version=${candidate ?? stable}`,
  };
  const actions = h(
    "div",
    { class: "row" },
    isUnderWay && button("Promote", promote, { class: "primary" }),
    button("Roll back", rollBack, { class: "bad" }),
  );
  const summary = facts([
    ["State", badge(state === "none" ? "no rollout" : state.replace("_", " "))],
    ["Stable", stable === null ? "–" : `Version ${stable}`],
    ["Candidate", candidate === null ? "–" : `Version ${candidate}`],
    ["Since", moment(rollout.since)],
  ]);
  const refused = rollout.rolled_back.map(({ version, reason }) => [
    `Version ${version}`,
    h("div", { class: "reason" }, reason),
  ]);
  return [
    card(
      "Rollout",
      h("div", { class: "row spread" }, summary, actions),
      rollout.reason && notice(state === "rolled_back" ? "bad" : "", rollout.reason),
      state === "none" &&
        h(
          "p",
          { class: "quiet" },
          "Start one in the model's serving.toml, or with ",
          h("code", {}, "headrace rollout"),
          ".",
        ),
    ),
    isUnderWay && traffic(rollout),
    objectives.length > 0 &&
      card(
        "Objectives",
        table(
          ["Objective", "Candidate is", "May miss", "Stable missed", "Candidate missed"],
          objectives.map(objective),
          2,
        ),
      ),
    Object.values(shadow).some(Boolean) && comparison(rollout),
    refused.length > 0 && card("Rolled back", table(["Version", "Reason"], refused)),
  ];
}

function traffic({ state, stable, percent: given, versions }) {
  const share = given / 100;
  const shareOf = (version) => (version !== stable ? share : state === "shadow" ? 1 : 1 - share);
  const colourOf = (version) => (version === stable ? 0 : 1);
  const rows = versions.map(({ version, requests, errors }) => [
    [swatch(colourOf(version)), `Version ${version}`],
    percent(shareOf(version)) + (state === "shadow" && version !== stable ? ", as copies" : ""),
    whole(requests),
    whole(errors),
  ]);
  const parts = versions.map(({ version }) =>
    h("i", { class: `series-${colourOf(version)}`, style: { flexGrow: shareOf(version) } }),
  );
  return card(
    "Traffic",
    h("div", { class: "shares" }, parts),
    table(["Version", "Weight", "Requests", "Errors"], rows, 1),
  );
}

function objective({ name, allowed, limit_ms, stable, candidate }) {
  const missed = ({ requests, missed }) =>
    requests ? `${percent(missed / requests)} of ${whole(requests)}` : "–";
  const isWithin = candidate.missed <= allowed * candidate.requests;
  const verdict = !candidate.requests
    ? badge("not measured")
    : isWithin
      ? badge("within", "good")
      : badge("over", "bad");
  const title =
    (OBJECTIVES[name] ?? name) + (limit_ms === null ? "" : ` over ${seconds(limit_ms / 1000)}`);
  return [title, verdict, percent(allowed), missed(stable), missed(candidate)];
}

function comparison({ shadow, last_difference }) {
  const titled = (name) => name[0].toUpperCase() + name.slice(1).replace("_", " ");
  const counts = facts(Object.entries(shadow).map(([name, count]) => [titled(name), whole(count)]));
  return card(
    "Shadow comparison",
    counts,
    last_difference && notice("", `The last difference: ${last_difference}`),
  );
}
