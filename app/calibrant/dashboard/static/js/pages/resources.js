// What is stored about a model's classes: their order, counts, hierarchy, costs and linear head.

import { go } from "../navigation.js";
import { badge, heading, name } from "../ui/blocks.js";
import { button, form, later, toast } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { capital, count, short, whole } from "../ui/format.js";
import { drawnColumn, numberColumn, table, textColumn } from "../ui/table.js";
import { deleteButton } from "./actions.js";
import { labelled } from "./choosers.js";
import { jobLink } from "./job.js";

const RESOURCES = {
  counts: "Training examples of each class. A table of name and count.",
  hierarchy: "How the classes are related, to make mistakes milder. A table of parent and child.",
  costs: "What each mistake costs. A square table, or one of true, predicted and cost.",
  head: "The classifier's last layer, to work from features. The arrays weight and bias.",
};
const VIEWS = { hierarchy: hierarchyView, costs: costsView };

/** With more classes than these, a resource is fetched only on request, and costs are not typed. */
const MOST_SHOWN = 20;
const MOST_TYPED = 5;

export function classTable(classes, counts) {
  const columns = [
    numberColumn("Output", (at) => at, String),
    textColumn("Class", (at) => classes[at], name),
    counts && numberColumn("In training", (at) => counts[at], whole),
  ].filter(Boolean);
  return h(
    "div.compact",
    table("Class order", columns, d3.range(classes.length), { sortable: false }),
  );
}

export function resourcesCard(own, model, datasets, changed) {
  const source = d3.greatest(labelled(datasets), (each) => each.labelled_rows);
  const learn = async () =>
    go(jobLink(await own.post(["hierarchy", "latent"], { dataset: source.name })));

  function row([kind, about]) {
    const has = model.resources.includes(kind);
    const title = h("div.row", h("h3", capital(kind)), has && badge("good", "Stored"));
    return h(
      "div.stack.tight.resource",
      h(
        "div.row.spread",
        h("div.stack", title, h("p.small.muted", about)),
        has &&
          deleteButton(own, kind, `the ${kind}`, "Versions keep their own copy.", {
            then: changed,
          }),
        !has &&
          kind === "hierarchy" &&
          model.class_count > 2 &&
          source &&
          button("quiet.writes", `Learn one from “${source.name}”`, learn),
      ),
      has &&
        VIEWS[kind] &&
        onDemand(
          `Show the ${kind}`,
          () => own.get(kind).then(VIEWS[kind]),
          model.class_count <= MOST_SHOWN,
        ),
      kind === "costs" &&
        model.class_count <= MOST_TYPED &&
        h(
          "div.writes",
          onDemand("Type the costs", async () =>
            costsForm(own, model, has && (await own.get(kind)), changed),
          ),
        ),
    );
  }
  const offered = Object.entries(RESOURCES).filter(
    ([kind]) => model.task === "multiclass" || !VIEWS[kind],
  );
  return h(
    "section.card.stack",
    heading(
      "h2",
      "Classes",
      "In the order of the classifier's outputs. The rest is optional, and each part opens more methods and charts.",
    ),
    classTable(model.classes, model.counts),
    offered.map(row),
  );
}

function onDemand(summary, load, open = false) {
  const details = h("details", { open }, h("summary", summary));
  details.addEventListener("toggle", () => details.append(later(load())), { once: true });
  return details;
}

function hierarchyView({ edges, depth }) {
  if (!edges)
    return h("p.muted", `It was learned from a dataset, and has ${count(depth, "level")}.`);
  const members = (names) =>
    h("span.wrapped", names.slice(0, MOST_SHOWN).join(", "), names.length > MOST_SHOWN && ", …");
  const columns = [
    drawnColumn("Group", ([parent]) => name(parent)),
    drawnColumn("Holds", ([, children]) => members(children.map((edge) => edge.child))),
  ];
  return table(
    "The hierarchy",
    columns,
    d3.groups(edges, (edge) => edge.parent),
  );
}

function costsView({ classes, actions, matrix, per_amount: perAmount, entries, default: usual }) {
  if (!matrix) {
    const columns = [
      textColumn("True", (entry) => entry.true, name),
      textColumn("Decided", (entry) => entry.predicted, name),
      numberColumn("Cost", (entry) => entry.cost, short),
    ];
    return [
      table("The costs", columns, entries),
      h("p.small.muted", `Any other mistake costs ${short(usual)}.`),
    ];
  }
  const cost = (row, at) => {
    const [fixed, rate] = [matrix[row][at], perAmount?.[row][at]];
    return rate ? `${fixed ? `${short(fixed)} + ` : ""}${short(rate)} × amount` : short(fixed);
  };
  const decisions = [...classes, ...actions];
  return [
    costGrid("The costs", classes, decisions.slice(0, MOST_SHOWN), cost),
    decisions.length > MOST_SHOWN &&
      h(
        "p.small.muted",
        `These are the first ${MOST_SHOWN} of ${count(decisions.length, "decision")}.`,
      ),
  ];
}

/** A row for each true class and a column for each decision, with `cell(row, column)` in each. */
function costGrid(label, classes, decisions, cell) {
  const columns = [
    drawnColumn("True ↓, decided →", (row) => name(classes[row])),
    ...decisions.map((decision, at) =>
      numberColumn(
        name(decision),
        (row) => cell(row, at),
        (shown) => shown,
      ),
    ),
  ];
  return table(label, columns, d3.range(classes.length), { sortable: false });
}

function costsForm(own, { classes }, stored, changed) {
  if (stored && !stored.matrix)
    return h("p.muted", "These costs are a list of pairs. To change them, drop in another file.");
  const actions = stored?.actions ?? [];
  const decisions = [...classes, ...actions];
  const inputs = (what, value) =>
    classes.map((truth, row) =>
      decisions.map((decision, at) =>
        h("input.cell", {
          type: "number",
          step: "any",
          required: true,
          value: value(row, at),
          "aria-label": `${what} of deciding ${decision} for ${truth}`,
        }),
      ),
    );
  const fixed = inputs("Fixed cost", (row, at) => stored?.matrix?.[row][at] ?? Number(row !== at));
  const rates = inputs("Cost per amount", (row, at) => stored?.per_amount?.[row][at] ?? 0);

  async function store() {
    const [matrix, perAmount] = [fixed, rates].map((grid) =>
      grid.map((row) => row.map((input) => input.valueAsNumber)),
    );
    const body = {
      classes,
      actions,
      matrix,
      per_amount: perAmount.flat().some(Boolean) ? perAmount : undefined,
    };
    const { warnings } = await own.put("costs", body);
    toast(
      warnings?.length ? "caution" : "good",
      ["The costs are stored.", ...(warnings ?? [])].join(" "),
    );
    await changed();
  }

  const grid = (title, about, cells) =>
    h(
      "div.stack.tight",
      heading("h3", title, about),
      costGrid(title, classes, decisions, (row, at) => cells[row][at]),
    );
  return form(
    "Store the costs",
    store,
    h(
      "div.columns",
      grid("Fixed cost", "What a decision costs in any row.", fixed),
      grid(
        "Cost per amount",
        "Times the row's amount, and added. It needs an amount column.",
        rates,
      ),
    ),
  );
}
