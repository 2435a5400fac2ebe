// Accuracy under shift across models: those registered here, or those of a table.

import { onTheLine } from "../charts/line.js";
import { figure } from "../charts/figure.js";
import { badge, empty, heading, name, warnings } from "../ui/blocks.js";
import { amend } from "../navigation.js";
import { checklist, dropzone, later } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { count, decimal, percent, range, short, some, wholePercent } from "../ui/format.js";
import { drawnColumn, numberColumn, table, textColumn } from "../ui/table.js";
import { chooser, validationSet } from "./choosers.js";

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

/** Models can be compared where they have the same classes, and datasets of the same two names. */
async function registered(api, query, ask) {
  const { groups: all } = await api.get(["ood-estimates", "groups"]);
  const groups = all.filter((each) => each.models.length >= FEWEST);
  const group = groups.find((each) => each.models.includes(query.like)) ?? groups[0];
  const groupMenu =
    groups.length > 1 &&
    chooser(
      "Models with the classes of",
      "like",
      groups.map(({ models, classes }) => [
        models[0],
        `${models[0]} (${count(models.length, "model")}, ${count(classes, "class", "classes")})`,
      ]),
      group.models[0],
    );
  const models = group?.models ?? [];
  const owned = await Promise.all(models.map((model) => api.all(["models", model, "datasets"])));
  const holders = d3.group(
    owned.flatMap((sets, at) => sets.map((set) => ({ ...set, model: models[at] }))),
    (set) => set.name,
  );
  const shared = d3.sort(
    [...holders.keys()].filter((set) => holders.get(set).length >= FEWEST),
    (set) => -holders.get(set).length,
  );
  if (shared.length < 2) {
    const advice =
      "Give models with the same classes a labelled dataset and a shifted one, under the same two names. Or drop in a table below.";
    return [
      groupMenu && h("div.toolbar", groupMenu),
      empty("Compare three models or more", advice),
    ];
  }
  const offered = (set) => (shared.includes(set) ? set : null);
  const after = offered(query.shifted) ?? shared.find((set) => /shift|ood/i.test(set)) ?? shared[1];
  const others = shared.filter((set) => set !== after).map((set) => ({ name: set }));
  const before = offered(query.clean) ?? (validationSet(others) ?? others[0]).name;
  const having = (set) => holders.get(set).map((each) => each.model);
  const able = [...d3.intersection(having(before), having(after))];
  const unable = [...d3.difference(models, able)];
  const chosen = [...d3.difference(able, query.without?.split(",") ?? [])];
  const choose = (ticked) => amend({ without: [...d3.difference(able, ticked)].join(",") });
  const body = {
    models: chosen.map((model) => ({ name: model })),
    id_dataset: before,
    ood_dataset: after,
  };
  return [
    h(
      "div.toolbar",
      groupMenu,
      chooser("Before the shift", "clean", shared, before),
      chooser("After it", "shifted", shared, after),
    ),
    checklist("Models to compare", able, chosen, choose, "compare"),
    unable.length > 0 &&
      h("p.small.muted", `Left out for want of one of these datasets: ${some(unable)}.`),
    chosen.length < FEWEST
      ? empty("Compare three models or more", "Tick more models above.")
      : later(ask(body), "Scoring each model's live version…"),
  ];
}

/** The rows as they are, so that the server names the row and the column of any fault. */
async function readTable(file) {
  const [header, ...rows] = d3.csvParseRows(await file.text(), (row) =>
    row.map((cell) => cell.trim()),
  );
  return rows
    .filter((row) => row.some(Boolean))
    .map((row) =>
      Object.fromEntries(row.map((cell, at) => [header[at] ?? `column ${at + 1}`, cell || null])),
    );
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
  return figure(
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
  return figure(
    { title: "The lines", about },
    table("Lines", columns, Object.entries(all), { sortable: false }),
  );
}
