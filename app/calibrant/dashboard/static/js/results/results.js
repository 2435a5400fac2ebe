// The summary and every chart of one version against another. The saved report is this, too.

import { angles } from "../charts/angles.js";
import { commonest, costliest } from "../charts/confusions.js";
import { AFTER, BEFORE } from "../charts/figure.js";
import { gamma } from "../charts/gamma.js";
import { hierarchy } from "../charts/hierarchy.js";
import { leaderboard } from "../charts/leaderboard.js";
import { recall } from "../charts/recall.js";
import { reliability } from "../charts/reliability.js";
import { worstSegments } from "../charts/segments.js";
import { tradeOff } from "../charts/trade-off.js";
import { notice, section, warnings } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { count, some, versionLabel, versionName, whole } from "../ui/format.js";
import { classes } from "./classes.js";
import { fairestMetrics, isInSample, rowsOf, summary } from "./summary.js";
import { abstention, operatingPoint, sets } from "./uncertainty.js";
import { versionDetails } from "./version.js";

/**
 * `data` has the API's records of `version`, `baseline` and `dataset`, their `comparison`, the
 * reports `before` and `after`, the boundary `angles`, and `tuned`: the version whose γ curve
 * to show. Without a dataset it has no reports. `fitLink(target)` is where to fit a point of the
 * precision-recall curve; a saved report has nowhere.
 */
export function results(data, fitLink) {
  const { version, dataset, after } = data;
  const sides = dataset ? sidesOf(data) : [];
  return h(
    "div.stack.loose",
    h(
      "div.stack",
      summary(data),
      version.version > 0 && h("p", h("strong", "How it decides: "), version.decision.summary),
      fitWarnings(data),
      dataset && datasetNotes(data),
      pointOf(data),
      dataset && [
        h("div.columns", reliability(sides), recall(sides), tradeOff(sides, fitLink)),
        (after.sets || after.abstention) && h("div.columns", sets(after), abstention(after)),
      ],
    ),
    dataset &&
      section(
        "Mistakes",
        worstSegments(sides.at(-1)),
        hierarchy(sides),
        costliest(sides.at(-1)) ?? commonest(sides.at(-1)),
      ),
    section(
      "Methods",
      leaderboard(version),
      gamma(data.tuned),
      angles(data.angles),
      versionDetails(version),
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

/** The cross-validated point where the summary is cross-validated, and else the report's. */
function pointOf(data) {
  const found = fairestMetrics(data);
  if (!found) return null;
  const { version, after } = data;
  const isReported = found.kind === "fresh" || found.kind === "in-sample";
  const point = isReported ? after.curve?.version : version.metrics.operating_point;
  const isItsClass = point?.name === (version.decision.class ?? version.target?.class);
  return isItsClass && operatingPoint(version, point, rowsOf(found));
}

/** A fit's warnings are about its own dataset, so beside another they are folded away and say so. */
function fitWarnings({ version, dataset }) {
  if (version.warnings.length === 0) return null;
  if (!dataset || dataset.checksum === version.dataset_checksum) return warnings(version.warnings);
  const source = version.dataset ? `“${version.dataset}”` : "its own dataset";
  const prior = ["balanced", "explicit"].includes(version.prior);
  return h(
    "details",
    h(
      "summary.toned.caution",
      `${count(version.warnings.length, "warning")} from the fit of ${versionName(version.version)} on ${source}`,
    ),
    h(
      "div.stack.tight",
      h(
        "p.muted",
        `These describe the rows of ${source}${prior ? ", weighted to the version's class prior" : ""}. `,
        `Everything else on this page describes “${dataset.name}”.`,
      ),
      warnings(version.warnings),
    ),
  );
}

function datasetNotes({ dataset, after, comparison }) {
  const outside = dataset.out_of_scope_rows;
  const unlabelled = dataset.rows - dataset.labelled_rows - outside;
  const absent = after.per_class.filter((each) => each.rows === 0).map((each) => each.name);
  const shared = `${count(comparison.shared_rows, "row")} of “${dataset.name}”`;
  const remarks = [
    comparison.shared_rows_left_out && `Left out, because a version was fitted on them: ${shared}.`,
    unlabelled > 0 &&
      `Left out for want of a label: ${whole(unlabelled)} of ${count(dataset.rows, "row")}.`,
    outside > 0 &&
      `Out of scope: ${count(outside, "row")}. Each is a mistake unless the version abstains on it.`,
    absent.length > 0 &&
      `“${dataset.name}” has no scored rows of ${some(absent)}, so the metrics leave them out.`,
  ].filter(Boolean);
  return [
    isInSample(comparison) &&
      notice(
        "caution",
        `The charts below are in-sample: they flatter a version that was fitted on ${shared}.`,
      ),
    remarks.length > 0 && notice("plain", remarks.join(" ")),
  ];
}
