// Confidence against how often it was right.

import { count, percent, range, whole, wholePercent } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { BEFORE, chart, grid, GUIDE, PERCENT, figure, tip } from "./figure.js";

const FEW_ROWS = 10;

/** Each side is `{ label, color, report }`. */
export function reliability(sides) {
  const bins = sides.flatMap(({ label, color, report }) =>
    report.reliability.map((bin) => ({ ...bin, label, color })),
  );
  const isTags = sides[0].report.micro_f1 != null;
  const [claimed, observed] = isTags ? ["Probability", "Frequency"] : ["Confidence", "Accuracy"];
  const solid = bins.filter((bin) => bin.rows >= FEW_ROWS);
  const at = { x: "confidence", y: "accuracy" };
  const title = (bin) =>
    `${bin.label}\n${claimed} ${percent(bin.confidence)}\n${observed} ${percent(bin.accuracy)}\n${count(bin.rows, "row")}`;
  const columns = [
    textColumn("Version", (bin) => bin.label),
    numberColumn(claimed, (bin) => bin.confidence, percent),
    numberColumn(observed, (bin) => bin.accuracy, percent),
    numberColumn(
      "95% interval",
      (bin) => bin.low,
      (_, bin) => range(bin, wholePercent),
    ),
    numberColumn("Rows", (bin) => bin.rows, whole),
  ];
  return figure(
    {
      title: "Reliability",
      about: `${isTags ? "Every tag of every row counts. " : ""}Below the diagonal is overconfident. Bands are 95% intervals.`,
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
    chart(`${observed} against ${claimed.toLowerCase()}`, () => ({
      x: { ...PERCENT, domain: [0, 1], label: claimed },
      y: { ...PERCENT, domain: [0, 1], label: observed },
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
