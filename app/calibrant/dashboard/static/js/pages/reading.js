// What the server takes a file to be, and the controls that correct it.

import { failure, name, warnings } from "../ui/blocks.js";
import { checklist, field, select } from "../ui/controls.js";
import { h, present } from "../ui/dom.js";
import { capital, count, short, some, whole } from "../ui/format.js";
import { LABELS } from "../ui/labels.js";
import { numberColumn, table, textColumn } from "../ui/table.js";

export const NAME_RULE = {
  pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,127}",
  title: "Letters, digits, dots, dashes and underscores.",
  autocomplete: "off",
};

export const KINDS = {
  dataset: "A dataset",
  labels: "A dataset's labels",
  features: "A dataset's features",
  weights: "A dataset's weights",
  groups: "A dataset's groups",
  amounts: "A dataset's amounts",
  classes: "A class list",
  counts: "Training counts",
  hierarchy: "A hierarchy",
  costs: "Costs",
  head: "The linear head",
  version: "An exported version",
};

/** The most files that the server inspects at once. */
export const MOST_FILES = 16;

const AUTOMATIC = ["", "As the file says"];
const CHOICES = {
  input: ["logits", "probabilities", "features"],
  labels_are: ["names", "indices", ["signs", "signs (−1 and +1)"]],
};

/** A refusal, in the shape of a `Reading`. */
export const refused = (error) => ({
  error: { code: error.code, cause: error.message, remedy: "" },
});

/** A `Reading`: its refusal, or else what was understood, the first rows and the warnings. */
export function readingView(reading) {
  if (reading.error) return failure(new Error(`${reading.error.cause} ${reading.error.remedy}`));
  return [
    reading.kind === "dataset" && h("p", describeDataset(reading)),
    reading.columns.length > 1 && h("p.small.muted", roles(reading.columns)),
    reading.preview.length > 0 && preview(reading),
    warnings(reading.warnings),
  ];
}

function describeDataset({ rows, input, labelled_rows: labelled }) {
  const labels = labelled
    ? `${labelled === rows ? "all" : whole(labelled)} labelled`
    : "with no labels";
  return `${count(rows, "row")} of ${input}, ${labels}.`;
}

function roles(columns) {
  const byRole = d3.group(
    columns,
    ({ role }) => role?.replace(/^segment_.*/s, "segments") ?? "not read",
  );
  const described = [...byRole].map(
    ([role, members]) => `${capital(role)}: ${some(members.map((each) => each.name))}.`,
  );
  return described.join(" ");
}

function preview({ header, preview: rows, rows: total }) {
  const shown = (cell) =>
    typeof cell === "number" ? short(cell) : name(present([cell]).join(", ") || "–");
  const columns = header.map((label, at) =>
    (typeof rows[0][at] === "number" ? numberColumn : textColumn)(
      name(label),
      (row) => row[at],
      (cell) => (Number.isInteger(cell) ? whole(cell) : shown(cell)),
    ),
  );
  return [
    table("As it was read", columns, rows, { sortable: false }),
    rows.length < total &&
      h("p.small.muted", `These are the first ${rows.length} of ${whole(total)} rows.`),
  ];
}

/**
 * A control for each of an upload's query parameters. They change `options`, then call `changed`.
 * `columns` are the names of the file's columns or arrays.
 */
export function datasetOptions(options, columns, task, changed) {
  function set(key, value) {
    options[key] = value;
    changed();
  }
  const menu = (key, choices, hint) => {
    const onchange = (event) => set(key, event.target.value);
    return field(
      LABELS[key],
      select([AUTOMATIC, ...choices], options[key] ?? "", { onchange }),
      hint,
    );
  };
  const boxes = (key) =>
    checklist(LABELS[key], columns, options[key] ?? [], (all) => set(key, all));
  const outOfScope = h("input", {
    value: options.out_of_scope,
    onchange: () => set("out_of_scope", outOfScope.value),
  });
  const [hasColumns, hasOneClass] = [columns.length > 1, task === "multiclass"];
  return [
    h(
      "div.fields",
      menu("input", CHOICES.input),
      hasColumns && menu("labels", columns),
      menu("labels_are", CHOICES.labels_are, "How to read labels that are numbers."),
      hasOneClass &&
        field(LABELS.out_of_scope, outOfScope, "The label of rows that belong to no class."),
      hasColumns && [
        menu("weights", columns, "How many rows each one stands for."),
        menu("groups", columns, "Rows that must share a fold, such as a patient's."),
        hasOneClass && menu("amounts", columns, "What is at stake in each row."),
      ],
    ),
    hasColumns && [boxes("outputs"), hasOneClass && boxes("segments")],
  ];
}
