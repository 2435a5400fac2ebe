// The main metrics: what each is called, how it is written, and which way is better.

import { h } from "../ui/dom.js";
import { capital, decimal, percent, points, signed, unsigned } from "../ui/format.js";

const RATE = { show: percent, change: points, unit: "points", axis: { tickFormat: "~%" } };
const LOSS = { show: decimal, change: signed, unit: "", axis: {} };

const metric = (name, kind, sense, about) => ({
  name,
  label: capital(name),
  ...kind,
  sense,
  about,
});

export const METRICS = {
  micro_f1: metric("micro F1", RATE, +1, "F1 over every tag of every row."),
  macro_f1: metric("macro F1", RATE, +1, "The mean F1 over tags, so rare ones count as much."),
  exact_match: metric("exact match", RATE, +1, "The share of rows with every tag right."),
  macro_recall: metric("macro recall", RATE, +1, "The mean recall over tags."),
  accuracy: metric("accuracy", RATE, +1, "The share of rows that are decided rightly."),
  balanced_accuracy: metric(
    "balanced accuracy",
    RATE,
    +1,
    "The mean recall over classes, so rare ones count as much.",
  ),
  log_loss: metric(
    "log loss",
    LOSS,
    -1,
    "How far the probabilities are from the truth. Lower is better.",
  ),
  brier: metric(
    "Brier score",
    LOSS,
    -1,
    "The squared error of the probabilities. Lower is better.",
  ),
  ece: metric(
    "calibration error",
    RATE,
    -1,
    "The mean gap between confidence and accuracy (ECE). Lower is better.",
  ),
  cost: metric("mean cost", LOSS, -1, "What a decision costs on average."),
  lca: metric(
    "LCA distance",
    LOSS,
    -1,
    "How far decisions are from the truth in the hierarchy, over all rows.",
  ),
};

export const objectiveName = (key) => (key === "f1" ? "F1" : METRICS[key].name);

/** What a change's interval supports: better, worse, same or unclear. */
export function direction(key, { low, high }) {
  if (low === 0 && high === 0) return "same";
  if (low <= 0 && high >= 0) return "unclear";
  return Math.sign(low) === METRICS[key].sense ? "better" : "worse";
}

export const TONES = { better: "good", worse: "bad", same: "plain", unclear: "plain" };

/** Under this many rows, the normal intervals of the metrics are too rough to be sure of anything. */
export const FEW_ROWS = 100;

/** "+2.3 pts ± 0.8", in colour only where the interval leaves no doubt. It may have no ends. */
export function changeOf(key, { estimate, low, high }, rows) {
  const { change, unit } = METRICS[key];
  const way = low == null ? "unclear" : direction(key, { low, high });
  if (way === "same") return "Unchanged";
  const margin = low != null && unsigned(change(Math.max(estimate - low, high - estimate)));
  return [
    h(`strong.toned.${rows < FEW_ROWS ? "plain" : TONES[way]}`, change(estimate), unit && " pts"),
    margin && h("span", { title: "The 95% interval of the change" }, ` ± ${margin}`),
  ];
}
