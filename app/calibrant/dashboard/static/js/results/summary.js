// What got better, by how much and how surely, on rows that can support the claim.

import { badge, tile } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import {
  capital,
  count,
  list,
  percent,
  points,
  range,
  unsigned,
  versionLabel,
  versionName,
} from "../ui/format.js";
import { changeOf, direction, FEW_ROWS, METRICS, TONES } from "./metrics.js";

const CONCLUSIONS = {
  better: "Clearly better",
  worse: "Clearly worse",
  same: "No change",
  unclear: "Too close to call",
};

/**
 * The fairest metrics that are known: `{ kind, dataset, rows, before, after, change }`. `change`
 * has the paired intervals, and is empty where none can be trusted. The kinds are:
 *
 * - `fresh`: neither version was fitted on the rows that were scored.
 * - `folds`: the version's cross-validated metrics, against the raw model's.
 * - `unpaired`: two versions' cross-validated metrics on the same rows.
 * - `in-sample`: nothing better is known.
 */
export function fairestMetrics({ version, baseline, dataset, comparison }) {
  if (comparison && !isInSample(comparison)) return { ...comparison, kind: "fresh" };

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

/** Whether a report or a comparison scored any rows that one of its versions was fitted on. */
export const isInSample = (result) => result.in_sample && !result.shared_rows_left_out;

/** Two fits agree on a raw metric when they scored the same rows, prior, costs and hierarchy. */
function comparable(theirs, ours) {
  const agree = (key) =>
    ours.raw[key] != null && Math.abs(ours.raw[key] - theirs.raw[key]) <= 1e-6 * ours.raw[key];
  return Object.fromEntries(
    Object.keys(METRICS)
      .filter(agree)
      .map((key) => [key, theirs[key]]),
  );
}

/** For a multi-label model, two metrics go by other names. */
function inTermsOfTags(found) {
  if (found?.after.micro_f1 == null) return found;
  const renamed = ({ accuracy, balanced_accuracy: recall, ...others }) =>
    Object.fromEntries(
      Object.entries({ ...others, exact_match: accuracy, macro_recall: recall }).filter(
        ([, value]) => value != null,
      ),
    );
  const [before, after, change] = [found.before, found.after, found.change].map(renamed);
  return { ...found, before, after, change };
}

export function summary(data) {
  const found = inTermsOfTags(fairestMetrics(data));
  if (!found) return null;
  const alone = data.version.version === data.baseline.version;
  const { marks, title, sentences } = alone ? describe(data, found) : compare(data, found);
  const keys = Object.keys(METRICS).filter(
    (key) => found.after[key] != null && found.before[key] != null,
  );
  return h(
    "section.card.summary",
    { "aria-label": "Summary" },
    h(
      "header",
      h("div.row", marks),
      h("h2", title),
      h("p.muted", [...sentences, ...caveats(data, found)].join(" ")),
    ),
    h(
      "dl.tiles",
      keys.map((key) => metricTile(key, found, alone)),
    ),
  );
}

function describe({ version }, found) {
  const { accuracy, micro_f1: f1 } = found.after;
  const how =
    f1 == null ? `is right on ${percent(accuracy)} of rows` : `has a micro F1 of ${percent(f1)}`;
  return {
    marks: badge("plain", version.version ? "Nothing to compare with" : "Not adjusted yet"),
    title:
      `${capital(versionName(version.version))} ${how}, ` +
      `and its confidence is off by ${unsigned(points(found.after.ece))} points on average.`,
    sentences: [`This is on ${rowsOf(found)}.`],
  };
}

function compare({ version, baseline }, found) {
  const known = (key) => found.before[key] != null && found.after[key] != null;
  const key = [version.objective, baseline.objective, "log_loss"]
    .map((each) => (each === "f1" ? "micro_f1" : each))
    .find(known);
  const { name, change: write, unit } = METRICS[key];
  const [subject, rival] = [capital(versionName(version.version)), versionName(baseline.version)];
  const moved = `${subject} ${movement(key, found)} against ${rival}.`;
  const interval = found.change[key];
  if (!interval) return { ...unsure(found), title: moved };

  const way = direction(key, interval);
  const others = Object.keys(found.change).filter((other) => other !== key);
  const going = (each) =>
    list(
      others
        .filter((other) => direction(other, found.change[other]) === each)
        .map((other) => METRICS[other].name),
    );
  const isFew = found.rows < FEW_ROWS;
  // A version adapted to another class prior is bound to lose on rows that have the old one.
  const isOtherPrior = found.kind === "fresh" && version.prior === "explicit" && way === "worse";
  const mark = isOtherPrior
    ? badge("caution", "Fitted for another class prior")
    : badge(TONES[way], CONCLUSIONS[way]);
  const span = `${range(interval, write)} ${unit}`.trim();
  return {
    marks: [
      isFew ? badge("caution", "Too few rows to be sure") : mark,
      way !== "worse" &&
        going("worse") &&
        badge("caution", way === "better" ? "With a trade-off" : "Worse in other ways"),
    ],
    title: way === "unclear" ? `${subject} cannot be told from ${rival} on ${name}.` : moved,
    sentences: [
      way === "same"
        ? `This is on ${rowsOf(found)}.`
        : `On ${rowsOf(found)}, the change is ${span} with 95% confidence.`,
      isFew && "So few rows make every interval rough.",
      going("better") && `It is ${way === "better" ? "also " : ""}better on ${going("better")}.`,
      going("worse") && `It is ${way === "worse" ? "also " : ""}worse on ${going("worse")}.`,
      going("unclear") && `There is no clear change in ${going("unclear")}.`,
    ].filter(Boolean),
  };
}

function unsure(found) {
  const remedy = "For a real test, choose or upload a labelled dataset that neither was fitted on.";
  return found.kind === "unpaired"
    ? {
        marks: badge("caution", "Could be chance"),
        sentences: [`This is on ${rowsOf(found)}, with no interval.`, remedy],
      }
    : {
        marks: badge("caution", "In-sample: not a fair test"),
        sentences: [`This is on ${rowsOf(found)}.`, remedy],
      };
}

function movement(key, { before, after }) {
  const { name, unit, change: write } = METRICS[key];
  const change = after[key] - before[key];
  if (change === 0) return `leaves ${name} as it is`;
  const relative = d3.format(",.2~r")(Math.abs((100 * change) / before[key]));
  const size =
    unit || before[key] === 0 ? `${unsigned(write(change))} ${unit}`.trim() : `${relative}%`;
  return `${change > 0 ? "raises" : "lowers"} ${name} by ${size}`;
}

export function rowsOf({ kind, rows, dataset }) {
  const which = `${count(rows, "row")}${dataset ? ` of “${dataset}”` : ""}`;
  return {
    fresh: which,
    folds: `${which}, each scored by a fit that had not seen it`,
    unpaired: `${which}, each scored by fits that had not seen it`,
    "in-sample": `${which}, which flatter a version that was fitted on them`,
  }[kind];
}

function caveats({ version, baseline }, { kind, after }) {
  const crossValidated = kind === "folds" || kind === "unpaired";
  const prior = { balanced: "a balanced class prior", explicit: "the class prior of its fit" }[
    version.prior
  ];
  const imported = [
    ...new Set(
      [version, baseline]
        .filter((each) => each.version && !each.dataset_checksum)
        .map((each) => each.version),
    ),
  ];
  return [
    crossValidated && prior && `Rows are weighted to ${prior}.`,
    !crossValidated &&
      prior &&
      `Its confidences are meant for ${prior}, whatever this dataset's is.`,
    crossValidated &&
      version.leaderboard &&
      "The method was chosen on these same rows, which flatters it slightly.",
    crossValidated &&
      (after.cost ?? after.lca) != null &&
      "Costs and distances are as they stood at the fit.",
    ...(kind === "fresh" ? imported : []).map(
      (number) => `${versionLabel(number)} was imported, so it may have been fitted on these rows.`,
    ),
  ].filter(Boolean);
}

function metricTile(key, { before, after, change, rows }, alone) {
  const { label, about, show } = METRICS[key];
  const moved = changeOf(key, change[key] ?? { estimate: after[key] - before[key] }, rows);
  return tile(
    h("span", { title: about }, label),
    show(after[key]),
    ...(alone ? [] : [moved, `from ${show(before[key])}`]),
  );
}
