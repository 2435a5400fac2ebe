// A model's datasets, and what else is known of it.

import { go, modelLink } from "../navigation.js";
import { columnName } from "../results/version.js";
import { heading, name, prose } from "../ui/blocks.js";
import { fill, h } from "../ui/dom.js";
import { bytes, count, list, moment, versionName, whole } from "../ui/format.js";
import { drawnColumn, numberColumn, table, textColumn } from "../ui/table.js";
import { deleteButton } from "./actions.js";
import { labelled } from "./choosers.js";
import { resourcesCard } from "./resources.js";
import { uploader } from "./uploads.js";

export async function dataTab({ own, model }) {
  const inventory = h("div.stack");
  let stock;

  async function update() {
    const [record, datasets, versions] = await Promise.all([
      own.get(),
      own.all("datasets"),
      own.all("versions"),
    ]);
    stock = { model: record, datasets, versions };
    fill(inventory, datasetsCard(own, stock, update), resourcesCard(own, record, datasets, update));
  }

  await update();
  const everything = "Its datasets and versions go with it, and requests to it will fail.";
  const remove = deleteButton(own, [], `the model “${model.name}”`, everything, {
    then: () => go("#/"),
    text: "Delete the model",
  });
  // Uploads go on after the user has left the page, when it can no longer be updated.
  const stored = () => update().catch(() => {});
  return [uploader(own, () => stock, stored), inventory, h("div", remove)];
}

function holds({ kind, features, row_columns: columns, out_of_scope_rows: outside }) {
  const more = [
    features && kind !== "features" && "features",
    ...columns.map(columnName),
    outside > 0 && count(outside, "out-of-scope row"),
  ].filter(Boolean);
  return [kind, more.length > 0 && h("div.small.muted.wrapped", `with ${list(more)}`)];
}

function consequence(dataset, versions) {
  const fitted = versions.filter((each) => each.dataset_checksum === dataset.checksum);
  if (fitted.length === 0) return "No version was fitted on it.";
  const names = list(fitted.map((each) => versionName(each.version)));
  return `Predictions go on, but it is the reference of ${names}: Shift, Traffic and the alerts will have no estimates until you choose another.`;
}

function datasetsCard(own, { model, datasets, versions }, changed) {
  const columns = [
    textColumn(
      "Name",
      (each) => each.name,
      (text) => h("strong", name(text)),
    ),
    textColumn(
      "Holds",
      (each) => each.kind,
      (_, each) => holds(each),
    ),
    numberColumn("Rows", (each) => each.rows, whole),
    numberColumn("Labelled", (each) => each.labelled_rows, whole),
    numberColumn("Size", (each) => each.bytes, bytes),
    numberColumn("Uploaded", (each) => each.created_at, moment),
    drawnColumn("", (each) =>
      h(
        "div.row",
        deleteButton(
          own,
          ["datasets", each.name],
          `the dataset “${each.name}”`,
          consequence(each, versions),
          { then: changed },
        ),
      ),
    ),
  ];
  const canFit = labelled(datasets).length > 0;
  const advice = canFit
    ? "Fit on one labelled dataset. Keep another, named test, for a fair comparison."
    : [
        "Next, drop in a validation set. From Python: ",
        h("code", 'np.savez("val.npz", logits=z, labels=y)'),
        ".",
      ];
  const notes = datasets.flatMap((each) =>
    each.warnings.map((text) => h("p.small.muted", h("strong", `${each.name}: `), prose(text))),
  );
  return h(
    "section.card.stack.records",
    h(
      "div.row.spread",
      heading("h2", "Datasets", advice),
      canFit && h("a.button.writes", { href: modelLink(model.name, "fit") }, "Fit a version"),
    ),
    datasets.length > 0 && table("Datasets", columns, datasets),
    notes.length > 0 &&
      h(
        "details",
        h("summary", count(notes.length, "note"), " on how they were read"),
        h("div.stack.tight", notes),
      ),
  );
}
