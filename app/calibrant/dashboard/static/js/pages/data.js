// A model's datasets, and what else is known of it.

import { go, modelLink } from "../navigation.js";
import { badge, heading, name } from "../ui/blocks.js";
import { button, later } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { bytes, capital, count, moment, whole } from "../ui/format.js";
import { drawnColumn, numberColumn, table, textColumn } from "../ui/table.js";
import { labelled } from "./choosers.js";
import { deleteButton } from "./deletion.js";
import { jobLink } from "./job.js";
import { uploader } from "./uploads.js";

const RESOURCES = {
  counts: "Training examples of each class, for the long-tail methods. A table of name and count.",
  hierarchy: "How the classes are related, to make mistakes milder. A table of parent and child.",
  costs: "What each mistake costs. A square table, or one of true, predicted and cost.",
  head: "The classifier's last layer, to work from features. The arrays weight and bias.",
};

export async function dataTab({ own, model }) {
  let current = model;

  async function takeStock() {
    const [record, datasets] = await Promise.all([own.get(), own.all("datasets")]);
    current = record;
    return [datasetsCard(own, record, datasets), resourcesCard(own, record, datasets)];
  }

  const inventory = h("div.stack", await takeStock());
  const everything = "Its datasets and versions go with it, and requests to it will fail.";
  return [
    uploader(
      own,
      () => fill(inventory, later(takeStock())),
      (kind) => current.resources.includes(kind),
    ),
    inventory,
    h(
      "div",
      deleteButton(own, [], `the model “${model.name}”`, everything, {
        then: () => go("#/"),
        text: "Delete the model",
      }),
    ),
  ];
}

function datasetsCard(own, model, datasets) {
  const columns = [
    textColumn(
      "Name",
      (each) => each.name,
      (text) => h("strong", name(text)),
    ),
    textColumn(
      "Holds",
      (each) => each.kind,
      (kind, each) => (each.features && kind !== "features" ? `${kind}, features` : kind),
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
          "Versions fitted on it keep working.",
        ),
      ),
    ),
  ];
  const canFit = labelled(datasets).length > 0;
  const advice = canFit
    ? "Fit on one labelled dataset. Keep another, named test, for a fair verdict."
    : [
        "Next, drop in a validation set. From Python: ",
        h("code", 'np.savez("val.npz", logits=z, labels=y)'),
        ".",
      ];
  const notes = datasets.flatMap((each) =>
    each.warnings.map((text) => h("p.small.muted", h("strong", `${each.name}: `), text)),
  );
  return h(
    "section.card.stack",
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

function resourcesCard(own, model, datasets) {
  const source = d3.greatest(labelled(datasets), (each) => each.labelled_rows);
  const learn = async () =>
    go(jobLink(await own.post(["hierarchy", "latent"], { dataset: source.name })));

  function row([kind, about]) {
    const has = model.resources.includes(kind);
    return h(
      "div.row.spread.resource",
      h(
        "div.stack",
        h("div.row", h("h3", capital(kind)), has && badge("good", "Stored")),
        h("p.small.muted", about),
      ),
      has && deleteButton(own, kind, `the ${kind}`, "Versions keep their own copy."),
      !has &&
        kind === "hierarchy" &&
        source &&
        button("quiet.writes", `Learn one from “${source.name}”`, learn),
    );
  }
  return h(
    "section.card.stack",
    heading("h2", "About the classes", "All optional. Each one opens more methods and pictures."),
    Object.entries(RESOURCES).map(row),
  );
}
