// Whether rare classes are found as often as common ones.

import { count, percent, whole } from "../ui/format.js";
import { numberColumn, textColumn } from "../ui/table.js";
import { chart, grid, logAxis, PERCENT, figure, tip } from "./figure.js";

const MANY_CLASSES = 40;
const BANDS = 10;

/** Nothing, where the classes have no training counts or all have the same one. */
export function recall(sides) {
  const points = sides.flatMap(({ label, color, report }) =>
    report.per_class
      .filter((each) => each.count && each.recall != null)
      .map((each) => ({ ...each, label, color })),
  );
  if (new Set(points.map((point) => point.count)).size < 2) return null;
  const crowded = points.length / sides.length > MANY_CLASSES;
  const at = { x: "count", y: "recall" };
  const title = (point) =>
    `${point.name}\n${point.label}: ${percent(point.recall)} of ${count(point.rows, "row")}\n` +
    `${whole(point.count)} in training`;
  const about = crowded
    ? "A dot is a class, and a line is the mean over classes of like size."
    : "A dot is a class. The rare ones, on the left, are those that a model tends to miss.";

  return figure(
    {
      title: "Recall against training count",
      about,
      legend: sides,
      numbers: groups(sides).length > 0 && [groupColumns(sides), groups(sides)],
    },
    chart("Each class's recall against its training count", () => ({
      x: { type: "log", inset: 10 },
      y: {
        ...PERCENT,
        domain: [
          Math.min(
            d3.min(points, (point) => point.recall),
            0.8,
          ),
          1,
        ],
        nice: 5,
        label: "Recall",
      },
      marks: [
        grid(),
        logAxis(
          "Training examples",
          points.map((point) => point.count),
        ),
        !crowded &&
          Plot.ruleX(
            points,
            Plot.groupX(
              { y1: "min", y2: "max" },
              { ...at, z: "name", stroke: "var(--line-strong)" },
            ),
          ),
        Plot.dot(points, {
          ...at,
          fill: "color",
          r: crowded ? 2 : 4.5,
          fillOpacity: crowded ? 0.3 : 1,
        }),
        crowded &&
          Plot.line(trend(points), {
            ...at,
            z: "color",
            stroke: "color",
            strokeWidth: 2.5,
            curve: "monotone-x",
          }),
        tip(points, { ...at, title }),
      ],
    })),
  );
}

function trend(points) {
  const band = d3.scaleQuantile(
    points.map((point) => point.count),
    d3.range(BANDS),
  );
  const mean = (members) => ({
    color: members[0].color,
    count: Math.exp(d3.mean(members, (point) => Math.log(point.count))),
    recall: d3.mean(members, (point) => point.recall),
  });
  const means = d3.flatRollup(
    points,
    mean,
    (point) => point.label,
    (point) => band(point.count),
  );
  return d3.sort(
    means.map((entry) => entry.at(-1)),
    (entry) => entry.count,
  );
}

const GROUPS = { head: "Commonest third", middle: "Middle third", tail: "Rarest third" };

const groups = ([side]) => Object.keys(GROUPS).filter((group) => side.report.groups[group]);

const groupColumns = (sides) => [
  textColumn("Mean recall", (group) => GROUPS[group]),
  numberColumn("Classes", (group) => sides[0].report.groups[group].classes, whole),
  ...sides.map(({ label, report }) =>
    numberColumn(label, (group) => report.groups[group].balanced_accuracy, percent),
  ),
];
