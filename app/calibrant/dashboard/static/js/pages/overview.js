// A model's first page: one version against another, on a dataset.

import { modelLink } from "../navigation.js";
import { results } from "../results/results.js";
import { empty, notice } from "../ui/blocks.js";
import { button, later } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/format.js";
import { chooser, forFitting, labelled, named, names, versionOptions } from "./choosers.js";
import { promoteButton } from "./promotion.js";

const OPTIONAL = { counts: "training counts", hierarchy: "a hierarchy", costs: "costs" };
const FOR_TESTING = /(^|[._-])(test|holdout|eval)/i;

export async function overviewTab(context) {
  const { own, model, query } = context;
  const [versions, datasets] = await Promise.all([
    own.all("versions"),
    own.all("datasets").then(labelled),
  ]);
  if (versions.length + datasets.length === 0) return needsData(model);

  const number = query.version ?? (model.live_version || (versions[0]?.version ?? 0));
  const [version, baseline] = await Promise.all(
    [number, query.baseline ?? 0].map((each) => own.get(["versions", each])),
  );
  const dataset = named(datasets, query.dataset) ?? fairest(datasets, version);
  const pair = { version: version.version, baseline: baseline.version };
  const save = () =>
    own.download(
      ["datasets", dataset.name, "report.html"],
      pair,
      `${model.name}-v${pair.version}-${dataset.name}.html`,
    );

  const toolbar = h(
    "div.toolbar",
    versions.length > 0 && [
      chooser("Version", "version", versionOptions(model, versions), pair.version),
      chooser("Against", "baseline", versionOptions(model, versions), pair.baseline),
    ],
    dataset && chooser("On the dataset", "dataset", names(datasets), dataset.name),
    h(
      "div.row",
      dataset && button("button", "Save report", save),
      versions.length === 0 &&
        h("a.button.primary.writes", { href: modelLink(model.name, "fit") }, "Fit a version"),
      !version.live && promoteButton(context, version, "button.primary"),
    ),
  );
  const upload = h("a", { href: modelLink(model.name, "data") }, "upload a labelled dataset");
  return [
    toolbar,
    !dataset && notice("plain", "For the pictures, ", upload, "."),
    later(gather(context, versions, version, baseline, dataset).then(results), "Scoring the rows…"),
    morePictures(model),
  ];
}

function morePictures({ name, resources }) {
  const missing = Object.keys(OPTIONAL).filter((kind) => !resources.includes(kind));
  const add = h(
    "a",
    { href: modelLink(name, "data") },
    `add ${list(missing.map((kind) => OPTIONAL[kind]))}`,
  );
  return missing.length > 0 && h("p.muted.writes", "For more methods and pictures, ", add, ".");
}

export const needsData = (model) =>
  empty(
    "Start with a validation set",
    "Upload the classifier's logits or probabilities, with labels, for rows that it was not trained on.",
    h("a.button.primary.writes", { href: modelLink(model.name, "data") }, "Upload data"),
  );

/** Any other dataset could be the training set, or shifted, so only a test set beats the version's own. */
function fairest(datasets, version) {
  const isOwn = (dataset) => dataset.checksum === version.dataset_checksum;
  const tests = datasets.filter((dataset) => FOR_TESTING.test(dataset.name) && !isOwn(dataset));
  return (
    d3.least(tests, (dataset) => dataset.name.length) ??
    datasets.find(isOwn) ??
    forFitting(datasets)
  );
}

/** The same as the server gathers for a saved report. */
async function gather({ own, model }, versions, version, baseline, dataset) {
  const ask = (what, query) => dataset && own.get(["datasets", dataset.name, what], query);
  const report = ask("report", { version: version.version });
  const searched = versions.find((each) => each.params.gamma != null);
  const [comparison, after, before, angles, tuned] = await Promise.all([
    ask("compare", { version: version.version, baseline: baseline.version }),
    report,
    baseline.version === version.version ? report : ask("report", { version: baseline.version }),
    model.counts && model.class_count > 2 ? own.get("boundary-angles") : null,
    version.curve ? version : searched && own.get(["versions", searched.version]),
  ]);
  return { dataset, version, baseline, comparison, after, before, angles, tuned };
}
