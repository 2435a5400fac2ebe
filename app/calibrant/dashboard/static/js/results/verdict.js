// What got better, by how much and how surely, in plain words.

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
import { evidence } from "./evidence.js";
import { changeOf, direction, FEW_ROWS, FIGURES, TONES } from "./figures.js";

const SURETY = {
  better: "Clearly better",
  worse: "Clearly worse",
  same: "No change",
  unclear: "Too close to call",
};

export function verdict(data) {
  const found = evidence(data);
  if (!found) return null;
  const alone = data.version.version === data.baseline.version;
  const { marks, headline, sentences } = alone ? describe(data, found) : judge(data, found);
  const keys = Object.keys(FIGURES).filter(
    (key) => found.after[key] != null && found.before[key] != null,
  );
  return h(
    "section.card.verdict",
    { "aria-label": "Verdict" },
    h(
      "header",
      h("div.row", marks),
      h("h2", headline),
      h("p.muted", [...sentences, ...caveats(data, found)].join(" ")),
    ),
    h(
      "dl.figures",
      keys.map((key) => figure(key, found, alone)),
    ),
  );
}

function describe({ version }, found) {
  return {
    marks: badge("plain", version.version ? "Nothing to compare with" : "Not adjusted yet"),
    headline:
      `${capital(versionName(version.version))} is right on ${percent(found.after.accuracy)} of rows, ` +
      `and its confidence is off by ${unsigned(points(found.after.ece))} points on average.`,
    sentences: [`This is on ${rowsOf(found)}.`],
  };
}

function judge({ version, baseline }, found) {
  const known = (key) => found.before[key] != null && found.after[key] != null;
  const key = [version.objective, baseline.objective, "log_loss"].find(known);
  const { name, change: write, unit } = FIGURES[key];
  const [subject, rival] = [capital(versionName(version.version)), versionName(baseline.version)];
  const moved = `${subject} ${movement(key, found)} against ${rival}.`;
  const interval = found.change[key];
  if (!interval) return { ...unsure(found), headline: moved };

  const way = direction(key, interval);
  const others = Object.keys(found.change).filter((other) => other !== key);
  const going = (each) =>
    list(
      others
        .filter((other) => direction(other, found.change[other]) === each)
        .map((other) => FIGURES[other].name),
    );
  const isFew = found.rows < FEW_ROWS;
  const span = `${range(interval, write)} ${unit}`.trim();
  return {
    marks: [
      isFew ? badge("caution", "Too few rows to be sure") : badge(TONES[way], SURETY[way]),
      way !== "worse" &&
        going("worse") &&
        badge("caution", way === "better" ? "With a trade-off" : "Worse in other ways"),
    ],
    headline: way === "unclear" ? `${subject} cannot be told from ${rival} on ${name}.` : moved,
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
  const { name, unit, change: write } = FIGURES[key];
  const change = after[key] - before[key];
  if (change === 0) return `leaves ${name} as it is`;
  const relative = d3.format(",.2~r")(Math.abs((100 * change) / before[key]));
  const size =
    unit || before[key] === 0 ? `${unsigned(write(change))} ${unit}`.trim() : `${relative}%`;
  return `${change > 0 ? "raises" : "lowers"} ${name} by ${size}`;
}

function rowsOf({ kind, rows, dataset }) {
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
  const mix = { balanced: "an even class mix", explicit: "a class mix of your own" }[version.prior];
  const imported = [
    ...new Set(
      [version, baseline]
        .filter((each) => each.version && !each.dataset_checksum)
        .map((each) => each.version),
    ),
  ];
  return [
    crossValidated && mix && `Rows are weighted to ${mix}.`,
    !crossValidated && mix && `Its confidences are meant for ${mix}, whatever this dataset's is.`,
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

function figure(key, { before, after, change, rows }, alone) {
  const { label, about, show } = FIGURES[key];
  const moved = changeOf(key, change[key] ?? { estimate: after[key] - before[key] }, rows);
  return tile(
    h("span", { title: about }, label),
    show(after[key]),
    ...(alone ? [] : [moved, `from ${show(before[key])}`]),
  );
}
