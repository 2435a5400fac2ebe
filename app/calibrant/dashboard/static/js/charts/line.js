// Many models' accuracy after a shift, against a figure from before it.

import { name } from "../ui/blocks.js";
import { decimal, percent, range, short } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { AFTER, chart, grid, GUIDE, PERCENT, figure, THIRD, tip } from "./figure.js";

const LINES = {
  lca: {
    title: "LCA-on-the-line",
    x: "id_lca",
    label: "LCA distance of mistakes before the shift",
    show: decimal,
  },
  accuracy: {
    title: "Accuracy-on-the-line",
    x: "id_accuracy",
    label: "Accuracy before the shift",
    show: percent,
    axis: PERCENT,
  },
};

/** Each of `models` has its figures, and an `estimated` interval if its shifted accuracy is unknown. */
export function onTheLine(key, line, models) {
  if (!line) return null;
  const { title, x, label, show, axis } = LINES[key];
  const placed = models.filter(
    (model) => model[x] != null && (model.ood_accuracy != null || model.estimated),
  );
  const estimated = placed.filter((model) => model.estimated);
  const y = (model) => model.ood_accuracy ?? model.estimated.estimate;
  const shifted = (model) =>
    model.estimated
      ? `about ${percent(y(model))} (${range(model.estimated, percent)})`
      : percent(y(model));
  const ends = d3
    .extent(placed, (model) => model[x])
    .map((at) => [at, line.coefficients.intercept + line.coefficients[x] * at]);
  const columns = [
    textColumn("Model", (model) => model.name, name),
    numberColumn("Before", (model) => model[x], show),
    numberColumn("Shifted accuracy", y, (_, model) => shifted(model)),
  ];
  return figure(
    {
      title,
      about: `R² ${decimal(line.r2)} over ${line.models} models. It misses a model that is left out by ${short(100 * line.loo_mae)} points on average.`,
      legend: [
        { label: "Measured", color: AFTER },
        estimated.length > 0 && { label: "Estimated by the best line", color: THIRD, mark: "ring" },
      ],
      numbers: [columns, placed],
    },
    chart(`Shifted accuracy against ${label}`, () => ({
      height: 320,
      x: { ...axis, label, inset: 12 },
      y: { ...PERCENT, nice: 5, label: "Accuracy after the shift" },
      marks: [
        grid(),
        Plot.line(ends, { ...GUIDE, stroke: "var(--before)" }),
        Plot.ruleX(estimated, {
          x,
          y1: (model) => model.estimated.low,
          y2: (model) => model.estimated.high,
          stroke: THIRD,
        }),
        Plot.dot(placed, {
          x,
          y,
          r: 4,
          stroke: (model) => (model.estimated ? THIRD : AFTER),
          fill: (model) => (model.estimated ? "var(--surface)" : AFTER),
        }),
        tip(placed, {
          x,
          y,
          title: (model) => `${model.name}\nBefore: ${show(model[x])}\nAfter: ${shifted(model)}`,
        }),
      ],
    })),
  );
}
