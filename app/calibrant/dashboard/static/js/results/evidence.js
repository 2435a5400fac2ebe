// Which figures a verdict may rest on. Those from rows that a version was fitted on flatter it.

import { FIGURES } from "./figures.js";

/**
 * `{ kind, dataset, rows, before, after, change }`. `change` has the paired intervals, and is
 * empty where none can be trusted. The kinds are:
 *
 * - `fresh`: neither version was fitted on the dataset.
 * - `folds`: the version's cross-validated figures, against the raw model's.
 * - `unpaired`: two versions' cross-validated figures on the same rows.
 * - `in-sample`: nothing better is known.
 */
export function evidence({ version, baseline, dataset, comparison }) {
  if (comparison && !comparison.in_sample) return { ...comparison, kind: "fresh" };

  const fittedHere = (each) =>
    each.metrics && (!dataset || each.dataset_checksum === dataset.checksum);
  if (fittedHere(version)) {
    const { metrics } = version;
    const own = { dataset: dataset?.name ?? version.dataset, rows: metrics.rows, after: metrics };
    if (baseline.version === 0 || baseline.version === version.version) {
      return { ...own, kind: "folds", before: metrics.raw, change: metrics.change };
    }
    const before = fittedHere(baseline) && comparable(baseline.metrics, metrics);
    if (before?.accuracy != null) return { ...own, kind: "unpaired", before, change: {} };
  }
  return comparison && { ...comparison, kind: "in-sample", change: {} };
}

/** Two fits agree on a raw figure when they scored the same rows, class mix, costs and hierarchy. */
function comparable(theirs, ours) {
  const agree = (key) =>
    ours.raw[key] != null && Math.abs(ours.raw[key] - theirs.raw[key]) <= 1e-6 * ours.raw[key];
  return Object.fromEntries(
    Object.keys(FIGURES)
      .filter(agree)
      .map((key) => [key, theirs[key]]),
  );
}
