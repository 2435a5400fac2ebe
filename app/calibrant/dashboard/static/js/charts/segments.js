// The segments whose probabilities are furthest from what happened.

import { name } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { percent, points, range, whole } from "../ui/format.js";
import { drawnColumn, numberColumn, table } from "../ui/table.js";
import { figure } from "./figure.js";

export function worstSegments({ label, report: { worst_segments: segments, curve } }) {
  if (segments.length === 0) return null;
  const gap = (_, { gap: found }) => [
    h(`strong.toned.${found.low > 0 || found.high < 0 ? "bad" : "plain"}`, points(found.estimate)),
    h("div.small.muted", range(found, points)),
  ];
  const columns = [
    drawnColumn("Segment", (each) => [name(each.value), h("div.small.muted", name(each.column))]),
    numberColumn("Rows", (each) => each.rows, whole),
    numberColumn("Predicted", (each) => each.predicted, percent),
    numberColumn("Observed", (each) => each.observed, percent),
    numberColumn("Gap, pts", (each) => each.gap.estimate, gap),
  ];
  const what = curve
    ? `probability of “${curve.name}” against its share`
    : "confidence against accuracy";
  const title = "The worst-calibrated segments";
  const about = `${label}'s mean ${what}. The 95% intervals hold for all segments at once, and a gap is red where its interval excludes zero.`;
  return figure({ title, about }, table(title, columns, segments));
}
