// The objective at each strength of a long-tail adjustment.

import { FIGURES } from "../results/figures.js";
import { short } from "../ui/format.js";
import { numberColumn } from "../ui/table.js";
import { AFTER, chart, grid, picture, THIRD, tip } from "./picture.js";

export function gamma(tuned) {
  if (!tuned?.curve) return null;
  const { version, method, curve, params } = tuned;
  const figure = FIGURES[curve.objective];
  const points = curve.gamma.map((strength, index) => ({ strength, value: curve.value[index] }));
  const at = { x: "strength", y: "value" };
  const used = params.gamma == null ? [] : [params.gamma];
  const columns = [
    numberColumn("γ", (point) => point.strength, short),
    numberColumn(figure.label, (point) => point.value, figure.show),
  ];
  return picture(
    {
      title: `${figure.label} against γ`,
      about: `γ = 0 leaves the model alone, and more favours rare classes. These are the rows that were searched, so the ${figure.sense > 0 ? "peak" : "dip"} flatters.`,
      legend: used.map((strength) => ({
        label: `Version ${version} (${method}), γ = ${short(strength)}`,
        color: THIRD,
        mark: "line",
      })),
      numbers: [columns, points],
    },
    chart(`${figure.label} against gamma`, () => ({
      x: { label: "γ" },
      y: { ...figure.axis, nice: 5, label: figure.label },
      marks: [
        grid(),
        Plot.ruleX(used, { stroke: THIRD, strokeWidth: 1.5 }),
        Plot.line(points, { ...at, stroke: AFTER, strokeWidth: 2 }),
        tip(
          points,
          { ...at, title: (point) => `γ = ${short(point.strength)}\n${figure.show(point.value)}` },
          Plot.pointerX,
        ),
      ],
    })),
  );
}
