// How closely MLA and ALA follow the boundaries of 1vs1.

import { name } from "../ui/blocks.js";
import { short } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { AFTER, BEFORE, chart, grid, logAxis, figure, THIRD, tip } from "./figure.js";

const METHODS = [
  { key: "one_vs_one", gamma: "1vs1", label: "1vs1", color: BEFORE, width: 5 },
  { key: "ala", gamma: "ala", label: "ALA", color: THIRD, width: 2 },
  { key: "mla", gamma: "mla", label: "MLA", color: AFTER, width: 2 },
];

const degrees = (angle) => (angle == null ? "–" : `${short(angle)}°`);

export function angles(found) {
  if (!found || found.pairs.every((pair) => pair.count_ratio === 1)) return null;
  const { pairs, gammas } = found;
  const title = (pair) =>
    [
      `${pair.common} against ${pair.rare}`,
      ...METHODS.map(({ key, label }) => `${label} ${degrees(pair[key])}`),
    ].join("\n");
  const columns = [
    textColumn("Commoner", (pair) => pair.common, name),
    textColumn("Rarer", (pair) => pair.rare, name),
    numberColumn("Ratio", (pair) => pair.count_ratio, short),
    ...METHODS.map(({ key, label }) => numberColumn(label, (pair) => pair[key], degrees)),
  ];
  return figure(
    {
      title: "Boundary angles of MLA against 1vs1",
      about:
        `In theory, for an equiangular head, MLA's boundaries lie ${degrees(found.mla_gap)} from those of 1vs1 on average, ` +
        `and ALA's ${degrees(found.ala_gap)}. Each γ is the newest fitted, or else the usual.`,
      legend: METHODS.map(({ label, color, gamma }) => ({
        label: `${label}, γ = ${short(gammas[gamma])}`,
        color,
        mark: "line",
      })),
      numbers: [columns, pairs],
    },
    chart("Boundary angles against the ratio of two classes' counts", () => ({
      x: { type: "log" },
      y: { nice: 5, tickFormat: degrees, label: "Angle from the commoner class" },
      marks: [
        grid(),
        logAxis(
          "Ratio of the two classes' counts",
          pairs.map((pair) => pair.count_ratio),
        ),
        METHODS.map(({ key, color, width }) =>
          Plot.line(pairs, { x: "count_ratio", y: key, stroke: color, strokeWidth: width }),
        ),
        tip(pairs, { x: "count_ratio", y: "mla", title }, Plot.pointerX),
      ],
    })),
  );
}
