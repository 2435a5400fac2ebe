// Live traffic. Each window gets one slot, so that a quiet night does not squeeze the rest.

import { DRIFTS } from "../results/drift.js";
import { count, moment, percent, range, whole } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { AFTER, BEFORE, chart, grid, PERCENT, picture, tip } from "./picture.js";

const MEASURED = "var(--text)";
const UNTESTED = { label: "Not tested", color: "var(--line-strong)" };
const TICK_PIXELS = 110;
const EDGES = { x1: (slot) => slot.place - 0.5, x2: (slot) => slot.place + 0.5 };

const interval = (found) => (found ? `${percent(found.estimate)} (${range(found, percent)})` : "–");
const driftOf = (slot) => DRIFTS[slot.drift?.kind] ?? UNTESTED;
const estimated = (end) => (slot) => slot.accuracy?.[end];
const measured = (slot) => slot.realised_accuracy?.estimate;

const title = (slot) =>
  [
    `${moment(slot.start)}, ${count(slot.rows, "row")}`,
    `Estimated ${interval(slot.accuracy)}`,
    slot.realised_accuracy && `Measured ${interval(slot.realised_accuracy)}`,
    driftOf(slot).label,
  ]
    .filter(Boolean)
    .join("\n");

/** Windows that follow each other without a pause share a `run`. */
function slotsOf(windows) {
  const runs = d3.cumsum(windows, (each, place) => each.start !== windows[place - 1]?.end);
  return windows.map((each, place) => ({ ...each, place, run: runs[place] }));
}

function timeAxis(slots, width) {
  const step = Math.ceil((slots.length * TICK_PIXELS) / width);
  const isBrief = Date.parse(slots[0].end) - Date.parse(slots[0].start) < 60_000;
  const format = d3.timeFormat(`%H:%M${isBrief ? ":%S" : ""}\n%-d %b`);
  return {
    domain: [-0.5, slots.length - 0.5],
    ticks: d3.range(0, slots.length, step),
    tickFormat: (place) => format(new Date(slots[place].start)),
    label: null,
  };
}

export function liveAccuracy(windows) {
  const slots = slotsOf(windows);
  const r = slots.length > 60 ? 2 : 3.5;
  const columns = [
    textColumn("From", (slot) => slot.start, moment),
    numberColumn("Rows", (slot) => slot.rows, whole),
    numberColumn("Mean confidence", (slot) => slot.mean_confidence, percent),
    numberColumn("Estimated accuracy", estimated("estimate"), (_, slot) => interval(slot.accuracy)),
    numberColumn("Measured accuracy", measured, (_, slot) => interval(slot.realised_accuracy)),
    textColumn("Drift", (slot) => driftOf(slot).label),
  ];
  const along = { x: "place", z: "run" };
  return picture(
    {
      title: "Accuracy over time",
      about:
        "The estimate needs no labels; those sent later give the measured accuracy. Windows without traffic are left out, and break the lines.",
      legend: [
        { label: "Estimated, with its interval", color: AFTER },
        slots.some((slot) => slot.realised_accuracy) && {
          label: "Measured",
          color: MEASURED,
          mark: "ring",
        },
        { label: "Mean confidence", color: BEFORE, mark: "line" },
      ],
      numbers: [columns, slots.toReversed()],
    },
    chart("Estimated and measured accuracy over time", (width) => ({
      x: timeAxis(slots, width),
      y: { ...PERCENT, nice: 5, label: null },
      marginTop: 10,
      marks: [
        grid(),
        Plot.rect(slots, {
          ...EDGES,
          y1: estimated("low"),
          y2: estimated("high"),
          fill: AFTER,
          fillOpacity: 0.12,
        }),
        Plot.line(slots, { ...along, y: "mean_confidence", stroke: BEFORE, strokeWidth: 1.25 }),
        Plot.line(slots, { ...along, y: estimated("estimate"), stroke: AFTER, strokeWidth: 2 }),
        Plot.dot(slots, { x: "place", y: estimated("estimate"), fill: AFTER, r }),
        Plot.dot(slots, { x: "place", y: measured, stroke: MEASURED, r }),
        tip(slots, { x: "place", y: "mean_confidence", title }, Plot.pointerX),
      ],
    })),
  );
}

export function drift(windows) {
  const slots = slotsOf(windows);
  return picture(
    {
      title: "Rows and drift",
      about: "Each window is tested against the labelled reference.",
      legend: [...new Set(slots.map(driftOf))],
    },
    chart("Rows in each window, coloured by the kind of drift", (width) => ({
      height: 150,
      marginTop: 10,
      x: timeAxis(slots, width),
      y: { nice: 3, ticks: 3, tickFormat: d3.format("~s"), label: null },
      marks: [
        Plot.rect(slots, {
          ...EDGES,
          y1: 0,
          y2: "rows",
          fill: (slot) => driftOf(slot).color,
          fillOpacity: 0.7,
          insetLeft: width / slots.length / 4,
          insetRight: width / slots.length / 4,
        }),
        Plot.ruleY([0], { stroke: "var(--line-strong)" }),
        tip(slots, { x: "place", y: "rows", title }, Plot.pointerX),
      ],
    })),
  );
}
