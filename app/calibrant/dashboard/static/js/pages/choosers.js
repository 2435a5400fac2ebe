// Choosing datasets and versions. A menu changes a parameter of the page's address.

import { amend } from "../navigation.js";
import { objectiveName } from "../results/metrics.js";
import { columnName } from "../results/version.js";
import { field, select } from "../ui/controls.js";
import { capital, versionName } from "../ui/format.js";

export const RAW = { version: 0 };

/** While nothing is `chosen`, the menu asks for a choice. */
export function chooser(label, parameter, options, chosen) {
  const onchange = (event) => amend({ [parameter]: event.target.value });
  const offered = chosen == null ? [["", "Choose…"], ...options] : options;
  return field(label, select(offered, chosen, { id: `choose-${parameter}`, onchange }));
}

export function versionOptions(model, versions) {
  return [...versions, RAW].map(({ version, method, objective }) => {
    const live = version === model.live_version ? " (live)" : "";
    const aim = objective ? `, ${objectiveName(objective)}` : "";
    return [version, version ? `v${version}${live}: ${method}${aim}` : `Raw model${live}`];
  });
}

export const names = (records) => records.map((record) => record.name);

export const labelled = (datasets) => datasets.filter((dataset) => dataset.labelled_rows > 0);

/** What `version` needs and `dataset` lacks, in words. */
export const lacking = (dataset, version) =>
  version.needs
    .filter((need) =>
      need === "features" ? !dataset.features : !dataset.row_columns.includes(need),
    )
    .map(columnName);

export const validationSet = (datasets) =>
  datasets.find((dataset) => /(^|[._-])(val|dev|cal)/i.test(dataset.name));

/** The dataset that `version` was fitted on, or the one that has replaced it under its name. */
export const ownDataset = (datasets, version) =>
  datasets.find((each) => each.checksum === version.dataset_checksum) ??
  datasets.find((each) => each.name === version.dataset);

/**
 * The labelled dataset to start from: the version's own. No other stands in for one that is gone.
 * A version that never had one starts from the validation set, or from the only labelled set.
 */
export function referenceOf(datasets, version, name) {
  const [known, own] = [labelled(datasets), ownDataset(datasets, version)];
  if (name) return named(known, name);
  if (own?.labelled_rows) return own;
  if (version.dataset && !own) return undefined;
  return validationSet(known) ?? (known.length === 1 ? known[0] : undefined);
}

/** A sentence, if the dataset that `version` was fitted on has been deleted. */
export const lostDataset = (datasets, version) =>
  Boolean(version.dataset) &&
  !ownDataset(datasets, version) &&
  `${capital(versionName(version.version))} was fitted on “${version.dataset}”, which is gone.`;

/** The dataset that the address names. It is an error, never another dataset, if that has gone. */
export function named(datasets, name) {
  const found = datasets.find((dataset) => dataset.name === name);
  if (name && !found) throw new Error(`The model has no dataset “${name}” that this page can use.`);
  return found;
}
