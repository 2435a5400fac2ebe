// An unlabelled dataset: what each estimator makes of its accuracy, and how its class prior has moved.

import { name } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { percent, range } from "../ui/format.js";
import { drawnColumn, numberColumn, table, textColumn } from "../ui/table.js";
import { AFTER, bars, BEFORE, chart, GRID, GUIDE, PERCENT, figure } from "./figure.js";

const ESTIMATORS = {
  average_confidence: "Average confidence",
  doc: "DoC",
  atc: "ATC",
  cot: "COT",
  cott: "COTT",
};

export function estimators({ accuracy, by_method: byMethod, reference_accuracy: reference }) {
  const ours = { label: "Calibrant", value: accuracy.estimate, color: AFTER };
  const others = Object.entries(byMethod).map(([key, value]) => ({
    label: ESTIMATORS[key] ?? key,
    value,
    color: BEFORE,
  }));
  const rows = [ours, ...others.filter((row) => row.value != null)];
  const at = { x: "value", y: "label" };
  return figure(
    {
      title: "What each estimator says",
      about: "Calibrant's estimate and its interval, beside the published estimators.",
    },
    chart(rows.map((row) => `${row.label}: ${percent(row.value)}`).join(", "), () => ({
      height: 50 * rows.length + 50,
      marginLeft: 124,
      x: { ...PERCENT, ticks: 4, nice: 4, inset: 16, label: "Accuracy" },
      y: { type: "point", domain: rows.map((row) => row.label), label: null },
      marks: [
        Plot.gridX({ ...GRID, ticks: 4 }),
        Plot.ruleX([reference], { ...GUIDE, stroke: BEFORE }),
        Plot.text([reference], {
          x: Plot.identity,
          text: () => "Reference",
          frameAnchor: "top",
          dy: -16,
        }),
        Plot.ruleY([ours], {
          y: "label",
          x1: accuracy.low,
          x2: accuracy.high,
          stroke: AFTER,
          strokeWidth: 2,
        }),
        Plot.dot(rows, { ...at, r: 4.5, fill: "color" }),
        Plot.text(rows, { ...at, text: (row) => percent(row.value), dy: -13, fill: "var(--text)" }),
      ],
    })),
  );
}

/** `rows` are the `moved_classes` of an estimate or of a traffic window. */
export function movedClasses(rows) {
  const title = "Classes that moved";
  const about = "Only a class whose share has surely changed is listed.";
  if (rows.length === 0) return figure({ title, about }, h("p", "No class has surely moved."));
  const largest = d3.max(rows, (row) => Math.max(row.estimate, row.reference));
  const now = (share, row) => [percent(share), h("div.small.muted", range(row, percent))];
  const columns = [
    drawnColumn("Class", (row) => name(row.name)),
    drawnColumn("", (row) =>
      bars([row.reference / largest, BEFORE], [row.estimate / largest, AFTER]),
    ),
    numberColumn("Reference", (row) => row.reference, percent),
    numberColumn("Now", (row) => row.estimate, now),
  ];
  const legend = [
    { label: "Reference", color: BEFORE },
    { label: "Now, estimated", color: AFTER },
  ];
  return figure({ title, about, legend }, table(title, columns, rows, { sortable: false }));
}

export function classPrior(classes, found) {
  const rows = classes.map((label, at) => ({
    label,
    reference: found.reference_prior[at],
    estimate: found.class_prior[at],
    low: found.class_prior_low[at],
    high: found.class_prior_high[at],
  }));
  const columns = [
    textColumn("Class", (row) => row.label, name),
    numberColumn("Reference", (row) => row.reference, percent),
    numberColumn("Estimated", (row) => row.estimate, percent),
    numberColumn(
      "Interval",
      (row) => row.high - row.low,
      (_, row) => range(row, percent),
    ),
  ];
  const title = "The class prior";
  const about =
    "Each class's share of the rows. A wide interval means that the outputs say little of it.";
  return figure({ title, about }, table(title, columns, rows));
}
