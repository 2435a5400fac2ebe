// The pairs of classes that cost most, and those that are confused most.

import { name } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { count, percent, short, whole } from "../ui/format.js";
import { drawnColumn, numberColumn, table } from "../ui/table.js";
import { bars, figure } from "./figure.js";

const MOST_PAIRS = 10;

export function costliest({ label, color, report: { costs } }) {
  if (!costs?.pairs.length) return null;
  const { threshold, before, after } = costs.critical;
  const about =
    `${label}'s, by share of the whole cost. It makes ${count(after, "mistake")} costing ${short(threshold)} or more` +
    (costs.change.low === 0 && costs.change.high === 0
      ? "."
      : `, where the raw model makes ${whole(before)}.`);
  return pairs("The costliest confusions", about, costs.pairs, color, (pair) => pair.share, [
    numberColumn("Share", (pair) => pair.share, percent),
    numberColumn(
      "Rows × cost",
      (pair) => pair.count,
      (rows, pair) => `${whole(rows)} × ${short(pair.cost)}`,
    ),
  ]);
}

export function commonest({ label, color, report: { most_confused: confusions } }) {
  if (confusions.length === 0) return null;
  const about = `${label}'s, with the share of the true class's rows that each one takes.`;
  return pairs("The commonest confusions", about, confusions, color, (pair) => pair.rows, [
    numberColumn("Rows", (pair) => pair.rows, whole),
    numberColumn("Of the class", (pair) => pair.share, percent),
  ]);
}

function pairs(title, about, all, color, size, numbers) {
  const columns = [
    drawnColumn("True → decided", (pair) =>
      h("span.pair", name(pair.true), " → ", name(pair.predicted)),
    ),
    drawnColumn("", (pair) => bars([size(pair) / d3.max(all, size), color])),
    ...numbers,
  ];
  return figure(
    { title, about },
    table(title, columns, all.slice(0, MOST_PAIRS), { sortable: false }),
  );
}
