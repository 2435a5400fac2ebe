// The verdict and every picture of one version against another. The saved report is this, too.

import { angles } from "../charts/angles.js";
import { commonest, costliest } from "../charts/confusions.js";
import { gamma } from "../charts/gamma.js";
import { hierarchy } from "../charts/hierarchy.js";
import { leaderboard } from "../charts/leaderboard.js";
import { AFTER, BEFORE } from "../charts/picture.js";
import { recall } from "../charts/recall.js";
import { reliability } from "../charts/reliability.js";
import { notice, section, warnings } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { count, list, versionLabel, versionName, whole } from "../ui/format.js";
import { classes } from "./classes.js";
import { abstention, sets } from "./promises.js";
import { recipe } from "./recipe.js";
import { verdict } from "./verdict.js";

/**
 * `data` has the API's records of `version`, `baseline` and `dataset`, their `comparison`, the
 * reports `before` and `after`, the boundary `angles`, and `tuned`: the version whose γ curve
 * to show. Without a dataset it has no reports.
 */
export function results(data) {
  const { version, dataset } = data;
  const sides = dataset ? sidesOf(data) : [];
  return h(
    "div.stack.loose",
    h(
      "div.stack",
      verdict(data),
      warnings(version.warnings),
      dataset && [cautions(data), overview(sides)],
    ),
    dataset &&
      section("Mistakes", hierarchy(sides), costliest(sides.at(-1)) ?? commonest(sides.at(-1))),
    section(
      "Methods",
      leaderboard(version),
      gamma(data.tuned),
      angles(data.angles),
      recipe(version),
    ),
    dataset && section("Classes", classes(sides)),
  );
}

function sidesOf({ before, after }) {
  const side = (report, color) => ({
    report,
    color,
    label: versionLabel(report.version),
    brief: report.version ? `v${report.version}` : "Raw",
  });
  return before.version === after.version
    ? [side(after, AFTER)]
    : [side(before, BEFORE), side(after, AFTER)];
}

function cautions({ dataset, before, after }) {
  const flattered = new Set(
    [after, before]
      .filter((report) => report.in_sample)
      .map((report) => versionName(report.version)),
  );
  const unlabelled = dataset.rows - dataset.labelled_rows;
  return [
    flattered.size > 0 &&
      notice(
        "caution",
        `The pictures below are in-sample, so they flatter ${list(flattered)}, fitted on “${dataset.name}”.`,
      ),
    unlabelled > 0 &&
      notice(
        "plain",
        `Left out for want of a label: ${whole(unlabelled)} of ${count(dataset.rows, "row")}.`,
      ),
  ];
}

function overview(sides) {
  const { report } = sides.at(-1);
  return h("div.columns", reliability(sides), recall(sides), sets(report), abstention(report));
}
