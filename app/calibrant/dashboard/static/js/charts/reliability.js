// Confidence against how often it was right.

import { count, percent, range, whole, wholePercent } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { BEFORE, chart, grid, GUIDE, PERCENT, picture, tip } from "./picture.js";

const FEW_ROWS = 10;

/** Each side is `{ label, color, report }`. */
export function reliability(sides) {
  const bins = sides.flatMap(({ label, color, report }) =>
    report.reliability.map((bin) => ({ ...bin, label, color })),
  );
  const solid = bins.filter((bin) => bin.rows >= FEW_ROWS);
  const at = { x: "confidence", y: "accuracy" };
  const title = (bin) =>
    `${bin.label}\nClaimed ${percent(bin.confidence)}, right ${percent(bin.accuracy)}\n${count(bin.rows, "row")}`;
  const columns = [
    textColumn("Version", (bin) => bin.label),
    numberColumn("Confidence", (bin) => bin.confidence, percent),
    numberColumn("Accuracy", (bin) => bin.accuracy, percent),
    numberColumn(
      "95% interval",
      (bin) => bin.low,
      (_, bin) => range(bin, wholePercent),
    ),
    numberColumn("Rows", (bin) => bin.rows, whole),
  ];
  return picture(
    {
      title: "Reliability",
      about: "Below the diagonal is overconfident. Bands are 95% intervals.",
      legend: [
        ...sides,
        solid.length < bins.length && {
          label: `Under ${FEW_ROWS} rows`,
          color: BEFORE,
          mark: "ring",
        },
      ],
      numbers: [columns, bins],
    },
    chart("Accuracy against confidence", () => ({
      x: { ...PERCENT, domain: [0, 1], label: "Confidence" },
      y: { ...PERCENT, domain: [0, 1], label: "Accuracy" },
      r: { domain: [0, d3.max(bins, (bin) => bin.rows)], range: [2, 6.5] },
      marks: [
        grid(),
        Plot.line(
          [
            [0, 0],
            [1, 1],
          ],
          GUIDE,
        ),
        Plot.areaY(solid, {
          x: "confidence",
          y1: "low",
          y2: "high",
          z: "label",
          fill: "color",
          fillOpacity: 0.12,
        }),
        Plot.line(solid, { ...at, z: "label", stroke: "color", strokeWidth: 2 }),
        Plot.dot(bins, {
          ...at,
          r: "rows",
          sort: null,
          stroke: "color",
          strokeWidth: 1,
          fill: (bin) => (bin.rows < FEW_ROWS ? "var(--surface)" : bin.color),
        }),
        tip(bins, { ...at, title }),
      ],
    })),
  );
}
