// Live traffic, window by window.

import { DRIFTS } from "../results/drift.js";
import { count, moment, percent, range, versionLabel, whole } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { AFTER, BEFORE, chart, grid, PERCENT, picture, tip } from "./picture.js";

const REALISED = "var(--text)";
const UNTESTED = { label: "Not tested", color: "var(--line-strong)" };

const middle = (window) => new Date((Date.parse(window.start) + Date.parse(window.end)) / 2);
const span = (windows) => ({
  type: "time",
  label: null,
  domain: [new Date(windows[0].start), new Date(windows.at(-1).end)],
});
const interval = (found) => (found ? `${percent(found.estimate)} (${range(found, percent)})` : "–");
const driftOf = (window) => DRIFTS[window.drift?.kind] ?? UNTESTED;

const title = (window) =>
  [
    `${moment(window.start)}, ${count(window.rows, "row")}`,
    `Estimated ${interval(window.accuracy)}`,
    window.realised_accuracy && `Measured ${interval(window.realised_accuracy)}`,
    driftOf(window).label,
  ]
    .filter(Boolean)
    .join("\n");

export function liveAccuracy(windows) {
  const labelled = windows.filter((window) => window.realised_accuracy);
  const estimate = (end) => (window) => window.accuracy?.[end];
  const realised = (end) => (window) => window.realised_accuracy[end];
  const columns = [
    textColumn("From", (window) => window.start, moment),
    textColumn("Version", (window) => window.version, versionLabel),
    numberColumn("Rows", (window) => window.rows, whole),
    numberColumn("Mean confidence", (window) => window.mean_confidence, percent),
    numberColumn("Estimated accuracy", estimate("estimate"), (_, window) =>
      interval(window.accuracy),
    ),
    numberColumn(
      "Measured accuracy",
      (window) => window.realised_accuracy?.estimate,
      (_, window) => interval(window.realised_accuracy),
    ),
    textColumn("Drift", (window) => driftOf(window).label),
  ];
  return picture(
    {
      title: "Accuracy over time",
      about: "The estimate needs no labels. Labels that are sent later give the measured accuracy.",
      legend: [
        { label: "Estimated, with its interval", color: AFTER },
        labelled.length > 0 && { label: "Measured", color: REALISED, mark: "ring" },
        { label: "Mean confidence", color: BEFORE, mark: "line" },
      ],
      numbers: [columns, windows.toReversed()],
    },
    chart("Estimated and measured accuracy over time", () => ({
      x: span(windows),
      y: { ...PERCENT, nice: 5 },
      marginTop: 10,
      marks: [
        grid(),
        Plot.rect(windows, {
          ...edges,
          y1: estimate("low"),
          y2: estimate("high"),
          fill: AFTER,
          fillOpacity: 0.13,
        }),
        Plot.line(windows, { x: middle, y: "mean_confidence", stroke: BEFORE, strokeWidth: 1.25 }),
        Plot.line(windows, { x: middle, y: estimate("estimate"), stroke: AFTER, strokeWidth: 2 }),
        Plot.dot(windows, {
          x: middle,
          y: estimate("estimate"),
          fill: AFTER,
          r: windows.length > 50 ? 1.5 : 3.5,
        }),
        Plot.dot(labelled, { x: middle, y: realised("estimate"), stroke: REALISED, r: 3.5 }),
        tip(windows, { x: middle, y: "mean_confidence", title }, Plot.pointerX),
      ],
    })),
  );
}

const edges = { x1: (window) => new Date(window.start), x2: (window) => new Date(window.end) };

export function drift(windows) {
  return picture(
    {
      title: "Rows and drift",
      about: "Each window is tested against the labelled reference.",
      legend: [...new Set(windows.map(driftOf))],
    },
    chart("Rows in each window, coloured by the kind of drift", (width) => ({
      height: 170,
      marginTop: 10,
      x: span(windows),
      y: { nice: 3, ticks: 3, tickFormat: "~s", label: null },
      marks: [
        Plot.rect(windows, {
          ...edges,
          y1: 0,
          y2: "rows",
          fill: (window) => driftOf(window).color,
          fillOpacity: 0.8,
          insetRight: windows.length < width / 8 ? 2 : 0,
        }),
        Plot.ruleY([0], { stroke: "var(--line-strong)" }),
        tip(windows, { x: middle, y: "rows", title }, Plot.pointerX),
      ],
    })),
  );
}
