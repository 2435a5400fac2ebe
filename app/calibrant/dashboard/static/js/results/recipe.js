// How a version was made.

import { picture } from "../charts/picture.js";
import { facts } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { moment, short, versionName } from "../ui/format.js";
import { FIGURES } from "./figures.js";

const MIXES = {
  validation: "That of its dataset",
  balanced: "Even",
  explicit: "Given with the fit",
};

function written(value) {
  if (typeof value === "number") return short(value);
  if (Array.isArray(value)) return `[${value.map(written).join(", ")}]`;
  return value?.constructor === Object ? `(${pairs(value).join(", ")})` : String(value);
}

const pairs = (params) => Object.entries(params).map(([key, value]) => `${key} ${written(value)}`);

export const methodOf = ({ method, params }) =>
  params.chosen ? `${method}: ${params.chosen}` : method;

export function recipe(version) {
  if (version.version === 0) return null;
  const { chosen: _, ...params } = version.params;
  return picture(
    {
      title: `How ${versionName(version.version)} was made`,
      about: "A version never changes, whatever is later done to the model's data.",
    },
    facts({
      Method: methodOf(version),
      Objective: FIGURES[version.objective]?.label,
      Parameters: Object.keys(params).length > 0 && pairs(params).map((text) => h("div", text)),
      "Fitted on": version.dataset,
      "Class mix": MIXES[version.prior],
      "Predicts from": version.needs_features ? "Features only" : "Logits or probabilities",
      "Can include": version.includes.join(", "),
      Made: `${moment(version.created_at)}${version.device ? `, on ${version.device}` : ""}`,
    }),
  );
}
