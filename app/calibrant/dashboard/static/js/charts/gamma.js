// The objective at each strength of a long-tail adjustment.

import { METRICS } from "../results/metrics.js";
import { short } from "../ui/format.js";
import { numberColumn } from "../ui/table.js";
import { AFTER, chart, grid, figure, THIRD, tip } from "./figure.js";

export function gamma(tuned) {
  if (!tuned?.curve) return null;
  const { version, method, curve, params } = tuned;
  const metric = METRICS[curve.objective];
  const points = curve.gamma.map((strength, index) => ({ strength, value: curve.value[index] }));
  const at = { x: "strength", y: "value" };
  const used = params.gamma == null ? [] : [params.gamma];
  const columns = [
    numberColumn("γ", (point) => point.strength, short),
    numberColumn(metric.label, (point) => point.value, metric.show),
  ];
  return figure(
    {
      title: `${metric.label} against γ`,
      about: `γ = 0 leaves the model alone, and more favours rare classes. These are the rows that were searched, so the ${metric.sense > 0 ? "peak" : "dip"} flatters.`,
      legend: used.map((strength) => ({
        label: `Version ${version} (${method}), γ = ${short(strength)}`,
        color: THIRD,
        mark: "line",
      })),
      numbers: [columns, points],
    },
    chart(`${metric.label} against gamma`, () => ({
      x: { label: "γ" },
      y: { ...metric.axis, nice: 5, label: metric.label },
      marks: [
        grid(),
        Plot.ruleX(used, { stroke: THIRD, strokeWidth: 1.5 }),
        Plot.line(points, { ...at, stroke: AFTER, strokeWidth: 2 }),
        tip(
          points,
          { ...at, title: (point) => `γ = ${short(point.strength)}\n${metric.show(point.value)}` },
          Plot.pointerX,
        ),
      ],
    })),
  );
}
