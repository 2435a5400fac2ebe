// Choosing datasets and versions. A menu changes a parameter of the page's address.

import { amend } from "../navigation.js";
import { FIGURES } from "../results/figures.js";
import { field, select } from "../ui/controls.js";

export const RAW = { version: 0 };

export function chooser(label, parameter, options, chosen) {
  const onchange = (event) => amend({ [parameter]: event.target.value });
  return field(label, select(options, chosen, { id: `choose-${parameter}`, onchange }));
}

export function versionOptions(model, versions) {
  return [...versions, RAW].map(({ version, method, objective }) => {
    const live = version === model.live_version ? " (live)" : "";
    const aim = objective ? `, ${FIGURES[objective].name}` : "";
    return [version, version ? `v${version}${live}: ${method}${aim}` : `Raw model${live}`];
  });
}

export const names = (records) => records.map((record) => record.name);

export const labelled = (datasets) => datasets.filter((dataset) => dataset.labelled_rows > 0);

export const forFitting = (datasets) =>
  datasets.find((dataset) => /^(val|dev|cal)/i.test(dataset.name)) ?? datasets[0];

/** The labelled dataset that estimates start from: by default the one that `version` was fitted on. */
export const referenceOf = (known, version, name) =>
  named(known, name) ??
  known.find((each) => each.checksum === version.dataset_checksum) ??
  forFitting(known);

/** The dataset that the address names. It is an error, never another dataset, if that has gone. */
export function named(datasets, name) {
  const found = datasets.find((dataset) => dataset.name === name);
  if (name && !found) throw new Error(`The model has no dataset “${name}” that this page can use.`);
  return found;
}
