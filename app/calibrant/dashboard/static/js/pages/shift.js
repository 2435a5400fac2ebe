// How a version does on a dataset, estimated without its labels.

import { classMix, estimators } from "../charts/estimates.js";
import { go, modelLink } from "../navigation.js";
import { DRIFTS } from "../results/drift.js";
import { badge, empty, tile, warnings } from "../ui/blocks.js";
import { button, later } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import {
  capital,
  count,
  decimal,
  list,
  percent,
  range,
  versionName,
  wholePercent,
} from "../ui/format.js";
import { chooser, labelled, named, names, referenceOf, versionOptions } from "./choosers.js";
import { jobLink } from "./job.js";

export async function shiftTab({ own, model, query }) {
  const [versions, datasets] = await Promise.all([own.all("versions"), own.all("datasets")]);
  const known = labelled(datasets);
  if (known.length === 0 || datasets.length < 2) {
    return empty(
      "How accurate is it on data without labels?",
      "Upload the classifier's outputs on the new data, and a labelled dataset as the reference.",
      h("a.button.primary.writes", { href: modelLink(model.name, "data") }, "Upload data"),
    );
  }
  const version = await own.get(["versions", query.version ?? model.live_version]);
  const reference = referenceOf(known, version, query.reference);
  const dataset =
    named(datasets, query.dataset) ??
    likeliestShifted(datasets.filter((each) => each !== reference));
  const asked = { version: version.version, reference: reference.name };
  const path = ["datasets", dataset.name, "ood-estimate"];
  const adapt = async () => go(jobLink(await own.post([path, "adapt"], asked)));

  const draw = (found) => [
    summary(dataset, found, adapt),
    warnings(found.warnings),
    h("div.columns", estimators(found), classMix(model.classes, found)),
  ];
  return [
    h(
      "div.toolbar",
      chooser("Version", "version", versionOptions(model, versions), version.version),
      chooser("On the dataset", "dataset", names(datasets), dataset.name),
      chooser("Labelled reference", "reference", names(known), reference.name),
    ),
    later(own.get(path, asked).then(draw), "Estimating…"),
  ];
}

const likeliestShifted = (datasets) =>
  datasets.find((each) => each.labelled_rows < each.rows) ??
  datasets.find((each) => /shift|ood/i.test(each.name)) ??
  datasets[0];

function summary(dataset, found, adapt) {
  const { accuracy, drift, lca, cost, learned_from: taught } = found;
  const { tone, label, words } = DRIFTS[drift.kind];
  const lessons =
    taught.length > 0 && ` The estimate also learns from the labels of ${list(taught)}.`;
  return h(
    "section.card.verdict",
    h(
      "header",
      badge(tone, label),
      h(
        "h2",
        `${capital(versionName(found.version))} is probably right on ${range(accuracy, wholePercent)} of the rows of “${dataset.name}”.`,
      ),
      h(
        "p.muted",
        `That is a ${wholePercent(found.level)} interval, from ${count(found.rows, "row")} and none of their labels. ${words}`,
        lessons,
      ),
      drift.kind === "class_mix" &&
        button("button.primary.writes", "Adapt a version to this mix", adapt),
    ),
    h(
      "dl.figures",
      tile("Estimated accuracy", percent(accuracy.estimate), range(accuracy, percent)),
      tile("Reference accuracy", percent(found.reference_accuracy), `On “${found.reference}”`),
      found.balanced_accuracy != null &&
        tile("Balanced accuracy", percent(found.balanced_accuracy), "Estimated"),
      cost != null && tile("Mean cost", decimal(cost), "Estimated"),
      lca && tile("LCA distance", decimal(lca.all), "Estimated"),
    ),
  );
}
