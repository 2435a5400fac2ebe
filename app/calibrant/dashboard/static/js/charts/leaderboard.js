// What `auto` compared, and how surely each candidate beat the raw model.

import { METRICS } from "../results/metrics.js";
import { count, range, short, whole } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { AFTER, BEFORE, chart, GRID, figure, tip } from "./figure.js";

const MOST_DRAWN = 16;

export function leaderboard({ leaderboard: entries, objective, method }) {
  if (!entries?.length) return null;
  // The entries of 0.1.0 do not name their metric.
  const ranksByLogLoss = method === "min-cost" || method === "min-lca";
  const metric = METRICS[entries[0].metric ?? (ranksByLogLoss ? "log_loss" : objective)];
  const drawn = entries.filter((entry, place) => place < MOST_DRAWN || entry.chosen);
  const color = (entry) => (entry.chosen ? AFTER : BEFORE);
  const at = { x: (entry) => entry.change.estimate, y: "name" };
  const title = (entry) =>
    `${entry.name}\n${metric.label} ${metric.show(entry.figure.estimate)}\n` +
    `Change ${range(entry.change, metric.change)}\n${count(entry.rows, "row")}`;
  const columns = [
    textColumn("Candidate", (entry) => entry.name),
    numberColumn(metric.label, (entry) => entry.figure.estimate, metric.show),
    numberColumn(
      "Change from raw",
      (entry) => entry.change.estimate,
      (_, entry) => range(entry.change, metric.change),
    ),
    numberColumn("Rows", (entry) => entry.rows, whole),
  ];
  const some =
    drawn.length < entries.length ? `The best ${MOST_DRAWN} of ${entries.length}, with` : "With";

  return figure(
    {
      title: `The leaderboard, by ${metric.name}`,
      about: `${some} paired 95% intervals on held-out rows. Where the rows cannot tell the best apart, the simplest or their average is chosen.`,
      legend: [
        { label: "Chosen", color: AFTER },
        { label: "Others", color: BEFORE },
        drawn.some((entry) => entry.dropped) && {
          label: "Dropped early, on fewer rows",
          color: BEFORE,
          mark: "ring",
        },
      ],
      numbers: [columns, entries],
    },
    chart(`Each candidate's change in ${metric.name} from the raw model`, (width) => {
      const marginLeft = Math.min(
        6.4 * d3.max(drawn, (entry) => entry.name.length) + 16,
        width / 2,
      );
      return {
        height: Math.max(24 * drawn.length + 50, 160),
        marginTop: 6,
        marginLeft,
        x: {
          ticks: 4,
          nice: 4,
          tickFormat: (change) => short(metric.unit ? 100 * change : change),
          label: `Change in ${metric.name}${metric.unit && `, ${metric.unit}`} (${metric.sense > 0 ? "right" : "left"} is better)`,
          labelAnchor: "right",
        },
        y: { type: "point", domain: drawn.map((entry) => entry.name) },
        marks: [
          Plot.gridX({ ...GRID, ticks: 4 }),
          Plot.axisY({
            label: null,
            tickSize: 0,
            tickPadding: 10,
            textOverflow: "ellipsis-middle",
            lineWidth: marginLeft / 12.5,
            fill: "var(--text)",
          }),
          Plot.ruleX([0], { stroke: "var(--line-strong)" }),
          Plot.ruleY(drawn, {
            y: "name",
            x1: (entry) => entry.change.low,
            x2: (entry) => entry.change.high,
            stroke: color,
            strokeWidth: 2,
          }),
          Plot.dot(drawn, {
            ...at,
            r: 4,
            stroke: color,
            fill: (entry) => (entry.dropped ? "var(--surface)" : color(entry)),
          }),
          tip(drawn, { ...at, title }, Plot.pointerY),
        ],
      };
    }),
  );
}
