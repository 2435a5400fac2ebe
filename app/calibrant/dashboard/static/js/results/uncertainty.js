// Whether prediction sets, abstention and operating points meet their targets.

import { badge, intervalTile, tile } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { count, percent, short } from "../ui/format.js";
import { targetOf } from "./version.js";

const LUCK = "The threshold was set on a sample, so a small miss can be that sample's luck.";

/** `reached` is the interval of the metric that `target` is for. */
function targetCard(title, about, target, reached, ...tiles) {
  const isShort = reached && reached.high < target;
  const mark = isShort
    ? badge("caution", "Below the target")
    : badge("good", "In line with the target");
  return h(
    "figure.card.summary",
    h(
      "figcaption",
      h("div.row", h("h3", title), reached && mark),
      h("p.small.muted", about, isShort && ` ${LUCK}`),
    ),
    h("dl.tiles", tiles),
  );
}

export const sets = ({ sets: found }) =>
  found &&
  targetCard(
    "Prediction sets",
    `A row's set should hold its true class ${percent(found.target)} of the time.`,
    found.target,
    found.coverage_interval,
    intervalTile("Coverage", found.coverage_interval),
    tile("Mean over classes", percent(found.balanced_coverage), "Of each one's coverage"),
    tile("Classes in a set", short(found.mean_size), `${percent(found.empty)} of sets are empty`),
  );

export const abstention = ({ abstention: found, out_of_scope: outside }) =>
  found &&
  targetCard(
    "Abstention",
    `The rows that it answers should be ${percent(found.target)} accurate.`,
    found.target,
    found.accuracy,
    tile("Abstains on", percent(found.flagged)),
    intervalTile("Accuracy of the rest", found.accuracy),
    outside &&
      intervalTile("Out of scope, abstained on", outside.abstained, {
        note: count(outside.rows, "row"),
      }),
  );

/** `point` is what a version with an operating point achieves, on the rows that `where` names. */
export function operatingPoint(version, point, where) {
  const goal = targetOf(version);
  if (!point || !goal) return null;
  const key = ["recall", "precision"].find((each) => version.target?.[each] != null);
  return targetCard(
    "Operating point",
    `The target is ${goal}. This is on ${where}.`,
    key && version.target[key],
    key && point[key],
    intervalTile("Recall", point.recall),
    intervalTile("Precision", point.precision),
    intervalTile("Alert rate", point.rate),
    tile("F1", percent(point.f1)),
  );
}
