// Live traffic. Each window gets one slot, so that a quiet night does not squeeze the rest.

import { statesOf } from "../results/states.js";
import { name } from "../ui/blocks.js";
import { count, moment, percent, whole, withRange } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { AFTER, BEFORE, chart, grid, PERCENT, figure, tip } from "./figure.js";

const MEASURED = "var(--text)";
const TICK_PIXELS = 110;
const EDGES = { x1: (slot) => slot.place - 0.5, x2: (slot) => slot.place + 0.5 };

const stateOf = (slot) => statesOf(slot)[0];
const stateNames = (slot) =>
  statesOf(slot)
    .map((state) => state.label)
    .join(". ");
const estimated = (end) => (slot) => slot.accuracy?.[end];
const realised = (slot) => slot.realised_accuracy;
const measured = (end) => (slot) => realised(slot)?.[end];

const title = (slot) =>
  [
    `${moment(slot.start)}, ${count(slot.rows, "row")}`,
    `Estimated ${withRange(slot.accuracy)}`,
    realised(slot) && `Realised ${withRange(realised(slot))}`,
    stateNames(slot),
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
    numberColumn("Estimated accuracy", estimated("estimate"), (_, slot) =>
      withRange(slot.accuracy),
    ),
    numberColumn("Labels", (slot) => slot.labelled_rows, whole),
    numberColumn("Realised accuracy", measured("estimate"), (_, slot) => withRange(realised(slot))),
    textColumn("State", stateNames),
  ];
  const along = { x: "place", z: "run" };
  return figure(
    {
      title: "Accuracy over time",
      about:
        "The estimate needs no labels. A window with enough late labels also has its realised accuracy. Windows without traffic are left out, and break the lines.",
      legend: [
        { label: "Estimated, with its interval", color: AFTER },
        slots.some(realised) && {
          label: "Realised, with its interval",
          color: MEASURED,
          mark: "ring",
        },
        { label: "Mean confidence", color: BEFORE, mark: "line" },
      ],
      numbers: [columns, slots.toReversed()],
    },
    chart("Estimated and realised accuracy over time", (width) => ({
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
        Plot.ruleX(slots.filter(realised), {
          x: "place",
          y1: measured("low"),
          y2: measured("high"),
          stroke: MEASURED,
        }),
        Plot.dot(slots, {
          x: "place",
          y: measured("estimate"),
          stroke: MEASURED,
          fill: "var(--surface)",
          r,
        }),
        tip(slots, { x: "place", y: "mean_confidence", title }, Plot.pointerX),
      ],
    })),
  );
}

export function rowsAndStates(windows) {
  const slots = slotsOf(windows);
  return figure(
    {
      title: "Rows and states",
      about:
        "Each window is tested against the labelled reference, and has the colour of its gravest state.",
      legend: [...new Set(slots.map(stateOf))],
    },
    chart("Rows in each window, coloured by its gravest state", (width) => ({
      height: 150,
      marginTop: 10,
      x: timeAxis(slots, width),
      y: { nice: 3, ticks: 3, tickFormat: d3.format("~s"), label: null },
      marks: [
        Plot.rect(slots, {
          ...EDGES,
          y1: 0,
          y2: "rows",
          fill: (slot) => stateOf(slot).color,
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

const RATE_COLORS = [AFTER, "var(--third)", "var(--good)", "var(--bad)", BEFORE];

/** How often each class is decided, or each tag given. The lines are of those that vary most. */
export function decisionRates(windows, classes, what) {
  const slots = slotsOf(windows);
  const rows = classes.map((label, at) => {
    const rates = slots.map((slot) => slot.predicted_mix[at]);
    const mean =
      d3.sum(slots, (slot, place) => slot.rows * rates[place]) / d3.sum(slots, (slot) => slot.rows);
    return { label, rates, mean, spread: d3.max(rates) - d3.min(rates) };
  });
  // Of two classes, the commoner one's rate is the rest, and would flatten the rarer one's line.
  const varied =
    rows.length === 2 && what === "Decision"
      ? [d3.least(rows, (row) => row.mean)]
      : d3.sort(rows, (row) => -row.spread);
  const drawn = d3.zip(varied, RATE_COLORS).map(([row, color]) => ({ ...row, color }));
  const points = drawn.flatMap(({ label, color, rates }) =>
    slots.map(({ place, run }) => ({
      label,
      color,
      place,
      line: `${run} ${label}`,
      rate: rates[place],
    })),
  );
  const columns = [
    textColumn(what, (row) => row.label, name),
    numberColumn("All windows", (row) => row.mean, percent),
    numberColumn("Latest", (row) => row.rates.at(-1), percent),
  ];
  const at = { x: "place", y: "rate" };
  return figure(
    {
      title: `${what} rates`,
      about: `The share of rows that get each one${drawn.length < rows.length && rows.length > 2 ? `, for the ${drawn.length} that vary most` : ""}.`,
      legend: drawn.map(({ label, color }) => ({ label: name(label), color })),
      numbers: [columns, rows],
    },
    chart(`${what} rates over time`, (width) => ({
      height: 220,
      marginTop: 10,
      x: timeAxis(slots, width),
      y: { ...PERCENT, zero: true, nice: 5, label: null },
      marks: [
        grid(),
        Plot.line(points, { ...at, z: "line", stroke: "color", strokeWidth: 1.5 }),
        Plot.dot(points, { ...at, fill: "color", r: 2.5 }),
        tip(points, { ...at, title: (point) => `${point.label}\n${percent(point.rate)}` }),
      ],
    })),
  );
}
