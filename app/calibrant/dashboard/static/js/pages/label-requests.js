// A label request: the server picks rows worth labelling, and their labels give unbiased metrics.

import { saveAs } from "../api.js";
import { amend, refresh } from "../navigation.js";
import { heading, intervalTile, name, warnings } from "../ui/blocks.js";
import { button, field, form, later, select } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { count, decimal, versionName, wholePercent } from "../ui/format.js";
import { LABELS } from "../ui/labels.js";
import { numberColumn, table, textColumn } from "../ui/table.js";

const TITLE = "Measure it with a few labels";

/** The tiles of an estimate, or of metrics from labels. */
export const metricTiles = (
  prefix,
  { accuracy, precision, recall, cost, target_class: target },
) => [
  intervalTile(`${prefix} accuracy`, accuracy),
  intervalTile(`${prefix} precision`, precision, { note: target && ["Of ", name(target)] }),
  intervalTile(`${prefix} recall`, recall, { note: target && ["Of ", name(target)] }),
  intervalTile(`${prefix} cost`, cost, { show: decimal }),
];

/** `path` is that of a dataset, or "traffic". The address keeps the request, to come back to. */
export function requestForm(own, path, version) {
  const rows = h("input", { type: "number", min: 1, step: 1, value: 100, required: true });
  async function ask() {
    const { id } = await own.post([path, "label-requests"], { rows: rows.valueAsNumber, version });
    amend({ request: id });
    scrollTo(0, 0);
  }
  const about =
    "No estimate without labels sees every failure. Calibrant picks the rows whose labels say most.";
  return h(
    "section.card.writes",
    form(
      "Pick rows to label",
      ask,
      heading("h2", TITLE, about),
      h("div.fields", field("Rows to label", rows)),
    ),
  );
}

/** The rows to label, a form for their labels, and the metrics once those are sent. */
export const openRequest = (own, id) => later(read(own, id).then((found) => opened(own, found)));

/** An id may be a 64-bit integer, which a JavaScript number would round. */
async function read(own, id) {
  const text = await (await own.blob(["label-requests", id])).text();
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (isRounded(value) ? context.source : value));
}

function opened(own, { id, rows, dataset, version, metrics, warnings: notes }) {
  const what = dataset ? "Row, from 0" : "Id";
  const typed = h("textarea", { rows: 8, spellcheck: "false", required: true });
  const labelsAre = select([["", "As they look"], "names", "indices"], "");
  const outOfScope = h("input");
  const columns = [
    numberColumn("Line", (at) => at + 1, String),
    textColumn(what, (at) => String(rows[at]), name),
  ];
  // JSON, because a spreadsheet would take an id that starts with "=" for a formula.
  const save = () => saveAs(`rows-${id}.json`, new Blob([JSON.stringify(rows)]));

  async function answer() {
    const given = typed.value
      .trimEnd()
      .split("\n")
      .map((line) => line.trim() || null);
    if (given.length > rows.length)
      throw new Error(
        `There are ${count(given.length, "line")} for ${count(rows.length, "row")}. Give one label a line.`,
      );
    const labels = rows.map((_, at) => given[at] ?? null);
    const asked = { labels_are: labelsAre.value, out_of_scope: outOfScope.value };
    await own.put(["label-requests", id], { labels }, asked);
    refresh();
  }

  const source = dataset ? `“${dataset}”` : "its traffic";
  const about = `These ${count(rows.length, "row")} measure ${versionName(version)} on ${source}. Keep this page's address to come back to them.`;
  return [
    metrics &&
      h(
        "section.card.summary",
        { "aria-label": "Measured" },
        h(
          "header",
          heading(
            "h3",
            `Measured on ${source}`,
            `From ${count(metrics.labelled_rows, "label")}, with ${wholePercent(metrics.level)} intervals.`,
          ),
        ),
        h("dl.tiles", metricTiles("Measured", metrics)),
      ),
    warnings([...new Set([...notes, ...(metrics?.warnings ?? [])])]),
    h(
      "section.card.stack",
      h(
        "div.row.spread",
        heading("h2", TITLE, about),
        h(
          "div.row",
          button("button", "Save the list", save),
          button("quiet", "Close", () => amend({ request: null })),
        ),
      ),
      h(
        "div.columns",
        h(
          "div.compact",
          table("Rows to label", columns, d3.range(rows.length), { sortable: false }),
        ),
        h(
          "div.writes",
          form(
            "Send the labels",
            answer,
            field(
              "Their labels",
              typed,
              "One a line, in the same order. An empty line skips its row.",
            ),
            h(
              "div.fields",
              field(LABELS.labels_are, labelsAre),
              field(LABELS.out_of_scope, outOfScope),
            ),
          ),
        ),
      ),
    ),
  ];
}
