// A model's first page: one version against another, on a dataset.

import { saveAs } from "../api.js";
import { modelLink } from "../navigation.js";
import { results } from "../results/results.js";
import { empty, notice } from "../ui/blocks.js";
import { button, later } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { list, versionName } from "../ui/format.js";
import { promoteButton } from "./actions.js";
import {
  chooser,
  labelled,
  lacking,
  lostDataset,
  named,
  ownDataset,
  referenceOf,
  versionOptions,
} from "./choosers.js";

const OPTIONAL = { counts: "training counts", hierarchy: "a hierarchy", costs: "costs" };
const FOR_TESTING = /(^|[._-])(test|holdout|eval)/i;

export async function overviewTab(context) {
  const { own, model, query } = context;
  const [versions, all] = await Promise.all([own.all("versions"), own.all("datasets")]);
  const datasets = labelled(all);
  if (versions.length + datasets.length === 0) return needsData(model);

  const number = query.version ?? (model.live_version || (versions[0]?.version ?? 0));
  const [version, baseline] = await Promise.all(
    [number, query.baseline ?? 0].map((each) => own.get(["versions", each])),
  );
  const lacks = (each) => list(new Set([version, baseline].flatMap((one) => lacking(each, one))));
  const chosen = named(datasets, query.dataset) ?? fairest(all, version, (each) => !lacks(each));
  const dataset = chosen && !lacks(chosen) ? chosen : undefined;
  const options = datasets.map((each) => [
    each.name,
    lacks(each) ? `${each.name} (lacks ${lacks(each)})` : each.name,
  ]);
  const asked = { version: version.version, baseline: baseline.version, class: query.class };
  const save = async () =>
    saveAs(
      `${model.name}-v${asked.version}-${dataset.name}.html`,
      await own.blob(["datasets", dataset.name, "report.html"], asked),
    );
  const fitLink = (target) =>
    modelLink(model.name, "fit", { dataset: ownDataset(datasets, version)?.name, ...target });

  const toolbar = h(
    "div.toolbar",
    versions.length > 0 && [
      chooser("Version", "version", versionOptions(model, versions), asked.version),
      chooser("Against", "baseline", versionOptions(model, versions), asked.baseline),
    ],
    datasets.length > 0 && chooser("On the dataset", "dataset", options, chosen?.name),
    dataset &&
      (model.class_count > 2 || model.task === "multilabel") &&
      chooser("Precision-recall of", "class", model.classes, query.class ?? version.decision.class),
    h(
      "div.row",
      dataset && button("button", "Save report", save),
      versions.length === 0 &&
        h("a.button.primary.writes", { href: modelLink(model.name, "fit") }, "Fit a version"),
      !version.live && promoteButton(own, model.live_version, version.version, "button.primary"),
    ),
  );
  const lost = lostDataset(all, version);
  const upload = h("a", { href: modelLink(model.name, "data") }, "upload one");
  const cause = chosen
    ? `“${chosen.name}” lacks ${lacks(chosen)}, so it cannot score ${versionName(version.version)} against ${versionName(baseline.version)}.`
    : lost;
  const found = gather(context, versions, { version, baseline, dataset });
  return [
    toolbar,
    dataset
      ? lost && notice("plain", lost)
      : notice(
          "caution",
          cause,
          " For the charts, choose a labelled dataset that the classifier was not trained on, or ",
          upload,
          ".",
        ),
    later(
      found.then((data) => results(data, fitLink)),
      "Scoring the rows…",
    ),
    moreCharts(model),
  ];
}

function moreCharts({ name, resources, task, class_count: classes }) {
  const isUseful = (kind) => kind !== "hierarchy" || classes > 2;
  const missing = Object.keys(OPTIONAL).filter(
    (kind) => isUseful(kind) && !resources.includes(kind),
  );
  if (task === "multilabel" || missing.length === 0) return null;
  const words = `add ${list(missing.map((kind) => OPTIONAL[kind]))}`;
  const add = h("a", { href: modelLink(name, "data") }, words);
  return h("p.muted.writes", "For more methods and charts, ", add, ".");
}

export const needsData = (model) =>
  empty(
    "Start with a validation set",
    "Upload the classifier's logits or probabilities, with labels, for rows that it was not trained on.",
    h("a.button.primary.writes", { href: modelLink(model.name, "data") }, "Upload data"),
  );

/**
 * Any other dataset could be the training set, or shifted, so only a test set beats the version's
 * own. A version for a given class prior opens on its own, whose metrics are weighted to that prior.
 */
function fairest(datasets, version, isUsable) {
  const own = referenceOf(datasets, version);
  if (own && version.prior === "explicit" && version.metrics) return own;
  const tests = labelled(datasets).filter(
    (each) =>
      FOR_TESTING.test(each.name) && each.checksum !== version.dataset_checksum && isUsable(each),
  );
  return d3.least(tests, (each) => each.name.length) ?? own;
}

/** The same as the server gathers for a saved report. Both reports are on the comparison's rows. */
async function gather({ own, model, query }, versions, { version, baseline, dataset }) {
  const ask = (what, asked) => dataset && own.get(["datasets", dataset.name, what], asked);
  const positive = query.class ?? version.decision.class;
  const report = (one, other) =>
    ask("report", { version: one.version, unseen_by: other.version, class: positive });
  const latest = report(version, baseline);
  const searched = versions.find((each) => each.params.gamma != null);
  const hasAngles = model.counts && model.class_count > 2 && model.task === "multiclass";
  const [comparison, after, before, angles, tuned] = await Promise.all([
    ask("compare", { version: version.version, baseline: baseline.version }),
    latest,
    baseline.version === version.version ? latest : report(baseline, version),
    hasAngles ? own.get("boundary-angles") : null,
    version.curve ? version : searched && own.get(["versions", searched.version]),
  ]);
  return { dataset, version, baseline, comparison, after, before, angles, tuned };
}
