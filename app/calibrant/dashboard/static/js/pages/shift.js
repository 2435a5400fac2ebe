// How a version does on a dataset, estimated without its labels.

import { classPrior, estimators, movedClasses } from "../charts/estimates.js";
import { go, modelLink } from "../navigation.js";
import { DRIFTS, STATES } from "../results/states.js";
import { badge, empty, prose, tile, warnings } from "../ui/blocks.js";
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
import { LABELS } from "../ui/labels.js";
import {
  chooser,
  labelled,
  lostDataset,
  named,
  names,
  referenceOf,
  versionOptions,
} from "./choosers.js";
import { jobLink } from "./job.js";
import { metricTiles, openRequest, requestForm } from "./label-requests.js";

export async function shiftTab({ own, model, query }) {
  const [versions, datasets, version] = await Promise.all([
    own.all("versions"),
    own.all("datasets"),
    own.get(["versions", query.version ?? model.live_version]),
  ]);
  const [known, lost] = [labelled(datasets), lostDataset(datasets, version)];
  if (known.length === 0 || datasets.length < 2) {
    return empty(
      "How accurate is it on data without labels?",
      [
        lost,
        " Upload the classifier's outputs on the new data, and a labelled dataset as the reference.",
      ],
      h("a.button.primary.writes", { href: modelLink(model.name, "data") }, "Upload data"),
    );
  }
  const reference = referenceOf(datasets, version, query.reference);
  const dataset =
    named(datasets, query.dataset) ??
    likeliestShifted(datasets.filter((each) => each !== reference));
  const asked = { version: version.version, reference: reference?.name };
  const path = ["datasets", dataset.name];
  const adapt = async () => go(jobLink(await own.post([path, "ood-estimate", "adapt"], asked)));

  const draw = (found) => [
    summary(dataset, found, adapt),
    warnings(found.warnings.filter((text) => text !== found.withheld)),
    !found.withheld && [
      movedClasses(found.moved_classes),
      h("div.columns", estimators(found), classPrior(model.classes, found)),
    ],
  ];
  return [
    h(
      "div.toolbar",
      chooser("Version", "version", versionOptions(model, versions), version.version),
      chooser("On the dataset", "dataset", names(datasets), dataset.name),
      chooser(LABELS.reference, "reference", names(known), asked.reference),
    ),
    query.request && openRequest(own, query.request),
    reference
      ? later(own.get([path, "ood-estimate"], asked).then(draw), "Estimating…")
      : empty("Choose a reference", [lost, ASK_FOR_REFERENCE]),
    !query.request && requestForm(own, path, version.version),
  ];
}

export const ASK_FOR_REFERENCE = ` Under “${LABELS.reference}”, choose a dataset from before the shift that the classifier was not trained on.`;

const likeliestShifted = (datasets) =>
  datasets.find((each) => each.labelled_rows + each.out_of_scope_rows < each.rows) ??
  datasets.find((each) => /shift|ood/i.test(each.name)) ??
  datasets[0];

function summary(dataset, found, adapt) {
  const { accuracy, drift, lca, withheld, learned_from: sources } = found;
  const { tone, label, words } = withheld ? STATES.withheld : DRIFTS[drift.kind];
  const subject = versionName(found.version);
  const header = withheld
    ? [
        h("h2", `There is no estimate for ${subject} on “${dataset.name}”.`),
        h("p.muted", prose(withheld)),
      ]
    : [
        h(
          "h2",
          `${capital(subject)} is probably right on ${range(accuracy, wholePercent)} of the rows of “${dataset.name}”.`,
        ),
        h(
          "p.muted",
          `That is a ${wholePercent(found.level)} interval, from ${count(found.rows, "row")} and none of their labels. ${words}`,
          sources.length > 0 && ` The estimate also learns from the labels of ${list(sources)}.`,
        ),
        drift.kind === "class_mix" &&
          button("button.primary.writes", "Adapt a version to this prior", adapt),
      ];
  return h(
    "section.card.summary",
    { "aria-label": "Summary" },
    h("header", badge(tone, label), header),
    h(
      "dl.tiles",
      tile("Reference accuracy", percent(found.reference_accuracy), `On “${found.reference}”`),
      metricTiles("Estimated", { ...found, cost: found.cost_interval }),
      found.balanced_accuracy != null &&
        tile("Balanced accuracy", percent(found.balanced_accuracy), "Estimated"),
      lca && tile("LCA distance", decimal(lca.all), "Estimated"),
    ),
  );
}
