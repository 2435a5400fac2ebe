// Accuracy under shift across models: those registered here, or those of a table.

import { onTheLine } from "../charts/line.js";
import { picture } from "../charts/picture.js";
import { badge, empty, heading, name, warnings } from "../ui/blocks.js";
import { dropzone, later } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { decimal, percent, range, short, wholePercent } from "../ui/format.js";
import { drawnColumn, numberColumn, table, textColumn } from "../ui/table.js";
import { chooser, forFitting } from "./choosers.js";

const FEWEST = 3;
const COLUMNS = ["name", "id_accuracy", "id_lca", "ood_accuracy"];
const LINES = {
  accuracy: "Accuracy",
  lca: "LCA distance",
  combined: "All together",
  aline_s: "Agreement (ALine-S)",
  aline_d: "Agreement (ALine-D)",
};

export async function linePage({ api, query }) {
  const ask = (body) => api.post(["ood-estimates", "line"], body).then(draw);
  const shown = h("div.stack", await registered(api, query, ask));

  function takeTable([file]) {
    fill(
      shown,
      h("p", "From ", h("strong", file.name)),
      later(readTable(file).then((models) => ask({ models }))),
    );
  }

  const about =
    "A line through models whose accuracy after a shift is known predicts it for the others.";
  const hint = `A CSV with the columns ${COLUMNS.join(", ")}. Leave the last empty where it is unknown.`;
  return h(
    "div.stack",
    heading("h1", "Across models", about),
    shown,
    dropzone("Drop in a table of other models", hint, takeTable, { multiple: false }),
  );
}

/** Models can be compared where they have as many classes, and datasets of the same two names. */
async function registered(api, query, ask) {
  const candidates = (await api.all("models")).filter((model) => model.dataset_count >= 2);
  const tasks = d3.group(candidates, (model) => String(model.class_count));
  const sizes = d3.sort(
    [...tasks.keys()].filter((size) => tasks.get(size).length >= FEWEST),
    (size) => -tasks.get(size).length,
  );
  const size = query.classes ?? sizes[0];
  const models = tasks.get(size) ?? [];
  const task =
    sizes.length > 1 &&
    chooser(
      "Models with",
      "classes",
      sizes.map((each) => [each, `${each} classes`]),
      size,
    );
  const owned = await Promise.all(
    models.map((model) => api.all(["models", model.name, "datasets"])),
  );
  const holders = d3.group(
    owned.flatMap((sets, at) => sets.map((set) => ({ ...set, model: models[at].name }))),
    (set) => set.name,
  );
  const shared = d3.sort(
    [...holders.keys()].filter((set) => holders.get(set).length >= FEWEST),
    (set) => -holders.get(set).length,
  );
  if (shared.length < 2) {
    const advice =
      "Give each model of one task a labelled dataset and a shifted one, under the same two names. Or drop in a table below.";
    return [task && h("div.toolbar", task), empty("Compare three models or more", advice)];
  }
  const offered = (set) => (shared.includes(set) ? set : null);
  const after = offered(query.shifted) ?? shared.find((set) => /shift|ood/i.test(set)) ?? shared[1];
  const before =
    offered(query.clean) ??
    forFitting(shared.filter((set) => set !== after).map((set) => ({ name: set }))).name;
  const having = (set) => (holders.get(set) ?? []).map((each) => each.model);
  const chosen = [...d3.intersection(having(before), having(after))];
  return [
    h(
      "div.toolbar",
      task,
      chooser("Before the shift", "clean", shared, before),
      chooser("After it", "shifted", shared, after),
    ),
    later(
      ask({
        models: chosen.map((model) => ({ name: model })),
        id_dataset: before,
        ood_dataset: after,
      }),
      "Scoring each model's live version…",
    ),
  ];
}

/** A cell that is no number goes as text, for the server to refuse in its own words. */
async function readTable(file) {
  const [header = [], ...rows] = d3.csvParseRows(await file.text(), (row) =>
    row.map((cell) => cell.trim()),
  );
  if (!header.includes("name"))
    throw new Error(
      `${file.name} has no column called name. Use the columns ${COLUMNS.join(", ")}.`,
    );
  const number = (text) => (text ? (Number.isFinite(Number(text)) ? Number(text) : text) : null);
  const entry = (row, key) => [key, (key === "name" ? String : number)(row[header.indexOf(key)])];
  return rows
    .filter((row) => row.some(Boolean))
    .map((row) => Object.fromEntries(COLUMNS.map((key) => entry(row, key))));
}

function draw(found) {
  const estimates = d3.index(found.estimates, (estimate) => estimate.name);
  const byName = d3.index(found.models, (model) => model.name);
  const models = found.ranking.map((model) => ({
    ...byName.get(model),
    estimated: estimates.get(model),
  }));
  return [
    warnings(found.warnings),
    found.best_line &&
      h(
        "div.columns",
        ["lca", "accuracy"].map((key) => onTheLine(key, found.lines[key], models)),
      ),
    h("div.columns", ranking(models, found.level), found.best_line && lines(found)),
  ];
}

function ranking(models, level) {
  const shifted = ({ ood_accuracy: known, estimated }) =>
    estimated
      ? [
          estimated.extrapolated && [badge("caution", "Extrapolated"), " "],
          range(estimated, percent),
        ]
      : percent(known);
  const columns = [
    textColumn("Model", (model) => model.name, name),
    numberColumn("Accuracy", (model) => model.id_accuracy, percent),
    numberColumn("LCA", (model) => model.id_lca, decimal),
    numberColumn(
      "After the shift",
      (model) => model.ood_accuracy ?? model.estimated?.estimate,
      (_, model) => shifted(model),
    ),
  ];
  return picture(
    {
      title: "The models, best first",
      about: `A range is an estimate's ${wholePercent(level)} interval.`,
    },
    table("Models", columns, models),
  );
}

function lines({ lines: all, best_line: best }) {
  const columns = [
    drawnColumn("Predictor", ([key]) => [
      LINES[key] ?? key,
      key === best && [" ", badge("accent", "Best")],
    ]),
    numberColumn("R²", ([, line]) => line.r2, decimal),
    numberColumn("Error, pts", ([, line]) => line.loo_mae && 100 * line.loo_mae, short),
  ];
  const about = "The error is the mean miss on a model that the line was not fitted to.";
  return picture(
    { title: "The lines", about },
    table("Lines", columns, Object.entries(all), { sortable: false }),
  );
}
