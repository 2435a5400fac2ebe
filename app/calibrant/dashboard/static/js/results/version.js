// How a version was made.

import { figure } from "../charts/figure.js";
import { facts } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { capital, list, moment, percent, short, versionName, wholePercent } from "../ui/format.js";
import { objectiveName } from "./metrics.js";

const PRIORS = {
  validation: "That of its dataset",
  balanced: "Balanced",
  explicit: "Given with the fit, or estimated for a shifted dataset",
};
export const COVERAGE_BY = {
  marginal: "on average over rows",
  class: "in each class",
  segment: "in each segment",
};
export const TARGETS = {
  recall: "recall",
  precision: "precision",
  rate: "alert rate",
  threshold: "threshold",
};

function written(value) {
  if (typeof value === "number") return short(value);
  if (Array.isArray(value)) return `[${value.map(written).join(", ")}]`;
  return value?.constructor === Object ? `(${pairs(value).join(", ")})` : String(value);
}

const pairs = (params) => Object.entries(params).map(([key, value]) => `${key} ${written(value)}`);

export const methodOf = ({ method, params }) =>
  params.chosen ? `${method}: ${params.chosen}` : method;

/** The kind of outputs that a prediction must carry. */
export const inputOf = (version) => (version.needs_features ? "features" : version.input);

/** A row column, or one of a version's `needs`, in words. */
export const columnName = (need) => need.replace(/^segments\.(.*)/s, "the segment “$1”");

/** All that a prediction must carry, in words. */
export const takes = (version) =>
  list(new Set([inputOf(version), ...version.needs.map(columnName)]));

/** A version's operating point in words, such as "recall 80.0% for “fraud”". Null if it has none. */
export function targetOf({ target, objective, confidence }) {
  const key = Object.keys(TARGETS).find((each) => target?.[each] != null);
  const whose = target?.class == null ? "" : ` for “${target.class}”`;
  if (!key) return objective === "f1" ? `the best F1${whose}` : null;
  if (key === "threshold") return `a threshold of ${short(target.threshold)}${whose}`;
  return `${TARGETS[key]} ${percent(target[key])}${whose}, with ${wholePercent(confidence)} confidence`;
}

export const tagList = (tags) =>
  Object.entries(tags).map(([key, value]) => h("div.tag", `${key}=${value}`));

export function versionDetails(version) {
  if (version.version === 0) return null;
  const { chosen: _, ...params } = version.params;
  const { coverage, target_accuracy: accuracy, objective, tags } = version;
  const [target, surely] = [targetOf(version), version.confidence];
  const inherited = version.inherited.map((field) => field.replaceAll("_", " "));
  return figure(
    {
      title: `How ${versionName(version.version)} was made`,
      about: "A version's predictions never change, whatever is later done to the model's data.",
    },
    facts({
      Description: version.description,
      Tags: Object.keys(tags).length > 0 && tagList(tags),
      Method: methodOf(version),
      Objective: objective && capital(objectiveName(objective)),
      "Operating point": target && capital(target),
      Decisions: version.decision.summary,
      "Prediction sets":
        coverage && `${percent(coverage)} coverage ${COVERAGE_BY[version.coverage_by] ?? ""}`,
      Abstention:
        accuracy &&
        `${percent(accuracy)} accuracy${surely ? `, with ${wholePercent(surely)} confidence` : ""}`,
      Inherited: inherited.length > 0 && `The ${list(inherited)} of the version that was then live`,
      Parameters: Object.keys(params).length > 0 && pairs(params).map((text) => h("div", text)),
      "Fitted on": version.dataset,
      "Class prior": !version.metrics?.micro_f1 && PRIORS[version.prior],
      Takes: capital(takes(version)),
      "Can include": version.includes.join(", "),
      Made: `${moment(version.created_at)}${version.device ? `, on ${version.device}` : ""}`,
    }),
  );
}
