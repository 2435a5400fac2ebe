// Every class's metrics, with a search.

import { figure } from "../charts/figure.js";
import { name } from "../ui/blocks.js";
import { fill, h } from "../ui/dom.js";
import { decimal, percent, points, whole } from "../ui/format.js";
import { numberColumn, table, textColumn } from "../ui/table.js";

export function classes(sides) {
  const [before, after] = [sides[0], sides.at(-1)];
  const rows = after.report.per_class.map((entry, index) => ({
    ...entry,
    was: before.report.per_class[index].recall,
  }));
  const columns = [
    textColumn("Class", (row) => row.name, name),
    rows[0].count != null && numberColumn("In training", (row) => row.count, whole),
    numberColumn("Rows", (row) => row.rows, whole),
    numberColumn("Recall", (row) => row.recall, percent),
    before !== after &&
      numberColumn(
        "Change, pts",
        (row) => (row.recall == null ? null : row.recall - row.was),
        points,
      ),
    numberColumn("Precision", (row) => row.precision, percent),
    numberColumn("F1", (row) => row.f1, percent),
    numberColumn("Log loss", (row) => row.log_loss, decimal),
  ].filter(Boolean);

  const listing = h("div");
  function show(text) {
    const found = rows.filter((row) => row.name.toLowerCase().includes(text.toLowerCase()));
    fill(
      listing,
      found.length
        ? table("Classes", columns, found)
        : h("p.muted", "No class has that in its name."),
    );
  }
  show("");
  const search = h("input", {
    type: "search",
    placeholder: "Find a class",
    "aria-label": "Find a class",
    oninput: () => show(search.value),
  });
  const about = `${after.label}'s metrics. Choose a column to sort by it; a class with few rows moves by chance.`;
  return figure({ title: "Class by class", about }, rows.length > 12 && h("div", search), listing);
}
