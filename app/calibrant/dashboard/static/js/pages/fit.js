// Asking for a fit, and the jobs so far.

import { go } from "../navigation.js";
import { FIGURES } from "../results/figures.js";
import { heading } from "../ui/blocks.js";
import { field, form, select } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { count, list } from "../ui/format.js";
import { forFitting, labelled } from "./choosers.js";
import { jobLink, jobView, recentJobs } from "./job.js";
import { needsData } from "./overview.js";

const NEEDS = {
  counts: "training counts",
  hierarchy: "a hierarchy",
  costs: "costs",
  head: "the linear head",
  features: "a dataset with features",
  binary: "exactly two classes",
  multiclass: "three classes or more",
};
const OBJECTIVES = {
  log_loss: { aim: "Trustworthy probabilities" },
  accuracy: { aim: "More rows right" },
  balanced_accuracy: { aim: "Rare classes found as often" },
  cost: { aim: "Cheaper mistakes", needs: ["costs"] },
  lca: { aim: "Milder mistakes", needs: ["hierarchy"] },
};

export async function fitTab(context) {
  const { api, own, model, segments } = context;
  if (segments[2]) return jobView(context, segments[2]);
  const [datasets, methods, jobs] = await Promise.all([
    own.all("datasets").then(labelled),
    api.get("methods"),
    recentJobs(context),
  ]);
  return [
    datasets.length
      ? h("section.card.writes", fitForm(own, model, datasets, methods))
      : needsData(model),
    jobs,
  ];
}

function fitForm(own, model, datasets, methods) {
  const sized = datasets.map((each) => [
    each.name,
    `${each.name} (${count(each.labelled_rows, "labelled row")})`,
  ]);
  const dataset = select(sized, forFitting(datasets).name, { onchange: offerMethods });
  const method = select([], null, { onchange: describeMethod });
  const [summary, objectives, pins] = [h("span"), h("div.choices"), h("div.fields")];
  const prior = select(
    [
      ["", "What the objective implies"],
      ["validation", "That of the dataset"],
      ["balanced", "Even"],
    ],
    "",
  );
  const [coverage, accuracy] = [90, 99].map((example) =>
    h("input", {
      type: "number",
      min: 0.01,
      max: 99.99,
      step: "any",
      placeholder: `such as ${example}`,
    }),
  );
  const promote = h("input", { type: "checkbox" });

  function lacking(needs = []) {
    const has = {
      ...Object.fromEntries(model.resources.map((kind) => [kind, true])),
      features: datasets.find((each) => each.name === dataset.value).features,
      binary: model.class_count === 2,
      multiclass: model.class_count > 2,
    };
    return list(needs.filter((need) => !has[need]).map((need) => NEEDS[need]));
  }

  function offerMethods() {
    const kept = methods.find((each) => each.name === method.value && !lacking(each.needs));
    const option = ({ name, needs }) =>
      h(
        "option",
        { value: name, disabled: Boolean(lacking(needs)) },
        name,
        lacking(needs) && ` (needs ${lacking(needs)})`,
      );
    fill(
      method,
      d3
        .sort(
          methods,
          (each) => each.name !== "auto",
          (each) => Boolean(lacking(each.needs)),
        )
        .map(option),
    );
    method.value = kept?.name ?? "auto";
    if (!kept) describeMethod();
  }

  function describeMethod() {
    const chosen = methods.find((each) => each.name === method.value);
    summary.textContent = chosen.summary;
    fill(
      objectives,
      Object.keys(OBJECTIVES).map((key) =>
        objectiveChoice(key, key === chosen.objective, lacking(OBJECTIVES[key].needs)),
      ),
    );
    fill(
      pins,
      Object.entries(chosen.params).map(([name, rule]) =>
        field(name, h("input", { name, autocomplete: "off" }), `Empty, or ${rule}.`),
      ),
    );
  }

  async function submit() {
    const share = (input) => (input.value ? input.valueAsNumber / 100 : null);
    const pinned = [...pins.querySelectorAll("input")].filter((input) => input.value.trim());
    const job = await own.post("fits", {
      dataset: dataset.value,
      method: method.value,
      objective: objectives.querySelector(":checked")?.value,
      params: Object.fromEntries(pinned.map((input) => [input.name, typed(input.value.trim())])),
      prior: prior.value || null,
      coverage: share(coverage),
      target_accuracy: share(accuracy),
      promote: promote.checked,
    });
    go(jobLink(job));
  }

  offerMethods();
  const more = h(
    "div.fields",
    field("Class mix in deployment", prior),
    field("Prediction sets: coverage, %", coverage, "How often a row's set should hold its class."),
    field(
      "Hand-over: target accuracy, %",
      accuracy,
      "Flags rows for a person until the rest reach it.",
    ),
  );
  return form(
    "Fit",
    submit,
    heading("h2", "Fit a version", "What is live stays as it is, unless you say otherwise."),
    h(
      "div.columns",
      field("Dataset", dataset, "Rows that the classifier was not trained on."),
      field("Method", method, summary),
    ),
    h("fieldset", h("legend", "What should get better?"), objectives),
    h("details", h("summary", "More options"), h("div.stack", more, pins)),
    h("label.check", promote, "Make it live, if it is no worse than the live version"),
  );
}

const objectiveChoice = (key, checked, lacks) =>
  h(
    "label.choice",
    h("input", { type: "radio", name: "objective", value: key, checked, disabled: Boolean(lacks) }),
    h("strong", FIGURES[key].label),
    h("span.small.muted", lacks ? `Needs ${lacks}` : OBJECTIVES[key].aim),
  );

/** A number or a flag where the text is one. The server says so if it wanted something else. */
function typed(text) {
  if (text === "true" || text === "false") return text === "true";
  return Number.isFinite(Number(text)) ? Number(text) : text;
}
