// Precision against recall for one class, with the version's point and one that the user picks.

import { TARGETS } from "../results/version.js";
import { facts } from "../ui/blocks.js";
import { fill, h } from "../ui/dom.js";
import { capital, decimal, percent, short, withRange } from "../ui/format.js";
import { numberColumn } from "../ui/table.js";
import { AFTER, chart, figure, grid, PERCENT, THIRD, tip } from "./figure.js";

const RATES = ["recall", "precision", "rate"];
const AT = { x: (point) => point.recall.estimate, y: (point) => point.precision.estimate };

/** `fitLink({ class, recall })` is the address of a fit for that target, if there can be one. */
export function tradeOff(sides, fitLink) {
  const { curve, roc_auc: auc } = sides.at(-1).report;
  if (auc == null) return null;
  const compared = (key) => [
    h("strong", decimal(sides.at(-1).report[key])),
    sides.length > 1 && h("span.muted", ` from ${decimal(sides[0].report[key])}`),
  ];
  const areas = facts({
    "ROC-AUC": compared("roc_auc"),
    "Average precision": compared("average_precision"),
  });
  if (!curve) {
    const about = "Each class against the rest, averaged over the classes.";
    return h("div.wide", figure({ title: "Ranking", about }, areas));
  }

  const { points, name } = curve;
  const own = sides
    .map(({ label, color, report }) => ({ ...report.curve?.version, label, color }))
    .filter((point) => point.name === name && point.precision && point.recall);
  const columns = [
    numberColumn("Threshold", (point) => point.threshold, short),
    ...RATES.map((key) =>
      numberColumn(
        capital(TARGETS[key]),
        (point) => point[key].estimate,
        (_, point) => withRange(point[key]),
      ),
    ),
  ];
  const drawing = h("div");
  const picker = fitLink && pointPicker(curve, fitLink, draw);

  function draw(picked) {
    const plot = chart(`Precision against recall for ${name}`, () => ({
      x: { ...PERCENT, domain: [0, 1], label: "Recall" },
      y: { ...PERCENT, domain: [0, 1], label: "Precision" },
      marks: marks(points, own, picked),
    }));
    // Plot keeps the point nearest the pointer as the chart's value.
    plot.addEventListener("click", () => picker?.pick(plot.querySelector("svg").value));
    fill(drawing, plot);
  }

  draw();
  return figure(
    {
      title: `Precision against recall for “${name}”`,
      about: "Each point of the curve is a threshold. The band and the bars are 95% intervals.",
      legend: [
        { label: "Every threshold", color: AFTER, mark: "line" },
        own,
        picker && { label: "Your pick", color: THIRD, mark: "ring" },
      ],
      numbers: [columns, points],
    },
    drawing,
    areas,
    picker?.element,
  );
}

function marks(points, own, picked) {
  const end = (key, which) => (point) => point[key][which];
  const band = { x: AT.x, y1: end("precision", "low"), y2: end("precision", "high") };
  const title = (point) =>
    RATES.map((key) => `${capital(TARGETS[key])} ${percent(point[key].estimate)}`).join("\n");
  return [
    grid(),
    Plot.areaY(points, { ...band, fill: AFTER, fillOpacity: 0.12 }),
    Plot.line(points, { ...AT, stroke: AFTER, strokeWidth: 2 }),
    Plot.ruleX(own, { ...band, stroke: "color" }),
    Plot.ruleY(own, {
      y: AT.y,
      x1: end("recall", "low"),
      x2: end("recall", "high"),
      stroke: "color",
    }),
    Plot.dot(own, { ...AT, r: 5.5, fill: "color", stroke: "var(--surface)" }),
    picked && Plot.dot([picked], { ...AT, r: 7, stroke: THIRD, strokeWidth: 2.5 }),
    tip(points, { ...AT, title }),
  ];
}

/**
 * A point is fitted by its recall, precision or alert rate. Its threshold is on this version's
 * probabilities, and would mean something else once a new fit has calibrated them.
 */
function pointPicker({ points, name, version }, fitLink, changed) {
  const offBy = (point) => Math.abs(point.rate.estimate - version.rate.estimate);
  const slider = h("input", {
    type: "range",
    max: points.length - 1,
    value: d3.minIndex(points, offBy),
    oninput: () => pick(points[slider.value]),
  });
  const details = h("div.stack.tight", { role: "status" });

  function pick(point) {
    if (!point) return;
    slider.value = points.indexOf(point);
    slider.ariaValueText = `Recall ${percent(point.recall.estimate)}`;
    const offer = (key) => {
      const share = Math.min(Math.max(Number(point[key].estimate.toPrecision(3)), 0.0001), 0.999);
      const href = fitLink({ class: name, [key]: share });
      return [withRange(point[key]), " ", h("a.writes", { href }, `Fit for this ${TARGETS[key]}`)];
    };
    fill(
      details,
      facts(Object.fromEntries(RATES.map((key) => [capital(TARGETS[key]), offer(key)]))),
    );
    changed(point);
  }

  const label = h("label.slider", "Pick another point, here or on the curve", slider);
  return { pick, element: h("div.stack.tight", label, details) };
}
