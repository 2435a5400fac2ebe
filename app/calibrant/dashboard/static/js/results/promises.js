// Whether prediction sets and abstention keep their promises.

import { badge, tile } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { percent, range, short } from "../ui/format.js";

const LUCK = "The threshold was set on a sample, so a small miss can be that sample's luck.";

/** `reached` is the interval of the figure that `target` was promised for. */
function promise(title, about, target, reached, ...tiles) {
  const isShort = reached && reached.high < target;
  const mark = isShort
    ? badge("caution", "Below the target")
    : badge("good", "In line with the target");
  return h(
    "figure.card.verdict",
    h(
      "figcaption",
      h("div.row", h("h3", title), reached && mark),
      h("p.small.muted", about, isShort && ` ${LUCK}`),
    ),
    h("dl.figures", tiles),
  );
}

export const sets = ({ sets: found }) =>
  found &&
  promise(
    "Prediction sets",
    `A row's set should hold its true class ${percent(found.target)} of the time.`,
    found.target,
    found.coverage_interval,
    tile("Coverage", percent(found.coverage), range(found.coverage_interval, percent)),
    tile("Mean over classes", percent(found.balanced_coverage), "Of each one's coverage"),
    tile("Classes in a set", short(found.mean_size), `${percent(found.empty)} of sets are empty`),
  );

export const abstention = ({ abstention: found }) =>
  found &&
  promise(
    "Handing over to a person",
    `Rows that are not flagged should be ${percent(found.target)} accurate.`,
    found.target,
    found.accuracy,
    tile("Rows flagged", percent(found.flagged)),
    found.accuracy &&
      tile(
        "Accuracy of the rest",
        percent(found.accuracy.estimate),
        range(found.accuracy, percent),
      ),
  );
