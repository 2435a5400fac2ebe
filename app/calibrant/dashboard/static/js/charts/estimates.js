// An unlabelled dataset: what each estimator makes of its accuracy, and how its class mix has moved.

import { name } from "../ui/blocks.js";
import { percent } from "../ui/format.js";
import { drawnColumn, numberColumn, table } from "../ui/table.js";
import { AFTER, bars, BEFORE, chart, GRID, GUIDE, PERCENT, picture } from "./picture.js";

const ESTIMATORS = {
  average_confidence: "Average confidence",
  doc: "DoC",
  atc: "ATC",
  cot: "COT",
  cott: "COTT",
};
const MOST_CLASSES = 8;

export function estimators({ accuracy, by_method: byMethod, reference_accuracy: reference }) {
  const ours = { label: "Calibrant", value: accuracy.estimate, color: AFTER };
  const others = Object.entries(byMethod).map(([key, value]) => ({
    label: ESTIMATORS[key] ?? key,
    value,
    color: BEFORE,
  }));
  const rows = [ours, ...others.filter((row) => row.value != null)];
  const at = { x: "value", y: "label" };
  return picture(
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

export function classMix(classes, { class_prior: now, reference_prior: before }) {
  const all = classes.map((label, index) => ({ label, before: before[index], now: now[index] }));
  const rows = d3.sort(all, (row) => -Math.abs(row.now - row.before)).slice(0, MOST_CLASSES);
  const largest = d3.max(rows, (row) => Math.max(row.now, row.before));
  const columns = [
    drawnColumn("Class", (row) => name(row.label)),
    drawnColumn("", (row) => bars([row.before / largest, BEFORE], [row.now / largest, AFTER])),
    numberColumn("Reference", (row) => row.before, percent),
    numberColumn("Now", (row) => row.now, percent),
  ];
  return picture(
    {
      title: "The class mix",
      about: "The classes whose share has moved most.",
      legend: [
        { label: "Reference", color: BEFORE },
        { label: "Now, estimated", color: AFTER },
      ],
    },
    table("The class mix", columns, rows, { sortable: false }),
  );
}
