// Asking for a fit, and the jobs so far.

import { go } from "../navigation.js";
import { objectiveName } from "../results/metrics.js";
import { COVERAGE_BY, targetOf, TARGETS } from "../results/version.js";
import { heading, readOnly } from "../ui/blocks.js";
import { checkbox, field, form, select } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { capital, count, list, percent } from "../ui/format.js";
import { LABELS } from "../ui/labels.js";
import { ownDataset, validationSet } from "./choosers.js";
import { jobLink, jobView, recentJobs } from "./job.js";
import { needsData } from "./overview.js";
import { annotationFields } from "./versions.js";

const NEEDS = {
  counts: "training counts",
  hierarchy: "a hierarchy",
  costs: "costs",
  head: "the linear head",
  features: "a dataset with features",
  binary: "exactly two classes",
  multiclass: "three classes or more",
  labels: "a labelled dataset",
};
/** The first names no objective, which lets the fit inherit one and keep the live decisions. */
const OBJECTIVES = {
  "": {
    label: "Default",
    aim: "The live version's objective, or else the method's own",
    forTags: true,
  },
  log_loss: { aim: "Trustworthy probabilities", forTags: true },
  accuracy: { aim: "More rows right" },
  balanced_accuracy: { aim: "Rare classes found as often" },
  f1: { aim: "Precision and recall in balance", forTags: true },
  target: { label: LABELS.target, aim: "A recall, precision or alert rate to meet", forTags: true },
  cost: { aim: "Cheaper mistakes", needs: ["costs"] },
  lca: { aim: "Milder mistakes", needs: ["hierarchy"] },
};
const PRIORS = [
  ["", "Default"],
  ["validation", "That of the dataset"],
  ["balanced", "Balanced"],
];

export async function fitTab(context) {
  const { api, own, model, segments, canWrite } = context;
  if (segments[2]) return jobView(context, segments[2]);
  const [datasets, methods, live, jobs] = await Promise.all([
    own.all("datasets"),
    api.get("methods"),
    own.get(["versions", model.live_version]),
    recentJobs(context),
  ]);
  if (!canWrite) return [readOnly("fit a version"), jobs];
  const usable = datasets.filter((each) => each.labelled_rows > 0 || model.task === "multiclass");
  return [
    usable.length ? h("section.card", fitForm(context, usable, methods, live)) : needsData(model),
    jobs,
  ];
}

const percentInput = (placeholder, more) =>
  h("input", { type: "number", min: 0.01, max: 99.99, step: "any", placeholder, ...more });
const shareOf = (input) =>
  input.value ? Number((input.valueAsNumber / 100).toPrecision(12)) : null;
const readsLabels = (method) => !method.needs.includes("prior");

function fitForm({ own, model, query }, datasets, methods, live) {
  const isForTags = model.task === "multilabel";
  const sized = datasets.map(({ name, labelled_rows: rows }) => [
    name,
    `${name} (${rows ? count(rows, "labelled row") : "no labels"})`,
  ]);
  const preferred = d3.sort(datasets, (each) => each.labelled_rows === 0);
  const first =
    query.dataset ?? (ownDataset(datasets, live) ?? validationSet(preferred) ?? preferred[0]).name;
  const dataset = select(sized, first, { onchange: offerMethods });
  const method = select([], null, { onchange: describeMethod });
  const [summary, pins] = [h("span"), h("div.fields")];
  const goal = goalFields(model, query, lacking);
  const prior = select(PRIORS, "");
  const [coverage, accuracy, confidence] = ["such as 90", "such as 99", "90"].map((text) =>
    percentInput(text),
  );
  const coverageBy = select(
    [["", "Default"], ...Object.entries(COVERAGE_BY).map(([key, text]) => [key, capital(text)])],
    "",
  );
  const [inherit, promote] = [true, false].map((checked) =>
    h("input", { type: "checkbox", checked }),
  );
  const notes = annotationFields();
  const guarantees = h(
    "div.fields",
    !isForTags && [
      field(`${LABELS.coverage}, %`, coverage, "How often a row's set should hold its class."),
      field(LABELS.coverage_by, coverageBy),
      field(`${LABELS.target_accuracy}, %`, accuracy, "Abstains on rows until the rest reach it."),
    ],
    field(`${LABELS.confidence}, %`, confidence, "How surely a target is met."),
  );
  const priorField = field(LABELS.prior, prior);
  const promotion = checkbox("Make it live, if the promotion guard allows it", promote);
  const chosenMethod = () => methods.find((each) => each.name === method.value);

  function lacking(needs = []) {
    const chosen = datasets.find((each) => each.name === dataset.value);
    const has = {
      ...Object.fromEntries(model.resources.map((kind) => [kind, true])),
      features: chosen.features,
      labels: chosen.labelled_rows > 0,
      binary: model.class_count === 2,
      multiclass: model.class_count > 2,
    };
    return list(needs.filter((need) => NEEDS[need] && !has[need]).map((need) => NEEDS[need]));
  }

  function offerMethods() {
    const lacks = (each) => lacking([...each.needs, readsLabels(each) && "labels"]);
    const offered = d3.sort(
      methods.filter((each) => !isForTags || each.name === "auto"),
      (each) => Boolean(lacks(each)),
      (each) => each.name !== "auto",
    );
    const kept = offered.find((each) => each.name === method.value && !lacks(each));
    const option = (each) =>
      h(
        "option",
        { value: each.name, disabled: Boolean(lacks(each)) },
        each.name,
        lacks(each) && ` (needs ${lacks(each)})`,
      );
    fill(method, offered.map(option)).value = (kept ?? offered[0]).name;
    if (!kept) describeMethod();
  }

  function describeMethod() {
    const chosen = chosenMethod();
    const hasLabels = readsLabels(chosen);
    summary.textContent = isForTags
      ? "Calibrates each tag, pooling those that have few positives."
      : chosen.summary;
    goal.element.hidden = goal.element.disabled = guarantees.hidden = promotion.hidden = !hasLabels;
    if (!hasLabels) prior.value = "balanced";
    more.open ||= !hasLabels;
    const pin = ([name, rule]) =>
      field(name, h("input", { name, autocomplete: "off" }), `Empty, or ${rule}.`);
    fill(pins, !isForTags && Object.entries(chosen.params).map(pin));
  }

  async function submit() {
    const pinned = [...pins.querySelectorAll("input")].filter((input) => input.value.trim());
    const fromLabels = readsLabels(chosenMethod()) && {
      ...goal.request(),
      coverage: shareOf(coverage),
      coverage_by: coverageBy.value || null,
      target_accuracy: shareOf(accuracy),
      confidence: shareOf(confidence),
      promote: promote.checked,
    };
    const job = await own.post("fits", {
      dataset: dataset.value,
      method: method.value,
      params: Object.fromEntries(pinned.map((input) => [input.name, typed(input.value.trim())])),
      prior: prior.value || null,
      inherit: inherit.checked,
      ...notes.values(),
      ...fromLabels,
    });
    go(jobLink(job));
  }

  const more = h(
    "details",
    h("summary", "More options"),
    h(
      "div.stack",
      !isForTags && h("div.fields", priorField),
      guarantees,
      pins,
      h("div.columns", notes.fields),
    ),
  );
  offerMethods();
  return form(
    "Fit",
    submit,
    heading("h2", "Fit a version", "What is live stays as it is, unless you say otherwise."),
    h(
      "div.columns",
      field("Dataset", dataset, "Rows that the classifier was not trained on."),
      field("Method", method, summary),
    ),
    goal.element,
    more,
    live.version > 0 &&
      checkbox(`${LABELS.inherit} where this form leaves them open${settingsOf(live)}`, inherit),
    promotion,
  );
}

function settingsOf(live) {
  const settings = [
    targetOf(live) ?? (live.objective && objectiveName(live.objective)),
    live.coverage && `${percent(live.coverage)} coverage`,
    live.target_accuracy && `${percent(live.target_accuracy)} target accuracy`,
  ].filter(Boolean);
  return settings.length ? ` (${settings.join("; ")})` : "";
}

/** The objective, and the operating point if that is one. `query` may hold a point picked on a curve. */
function goalFields(model, query, lacking) {
  const isForTags = model.task === "multilabel";
  const isBinary = model.class_count === 2 && !isForTags;
  const picked = Object.keys(TARGETS).find((key) => query[key]);
  const choices = Object.entries(OBJECTIVES)
    .filter(([, { forTags }]) => forTags || !isForTags)
    .map(([key, { label, aim, needs }]) => {
      const [lacks, checked] = [lacking(needs), key === (picked ? "target" : "")];
      return h(
        "label.choice",
        h("input", {
          type: "radio",
          name: "objective",
          value: key,
          checked,
          disabled: Boolean(lacks),
        }),
        h("strong", label ?? capital(objectiveName(key))),
        h("span.small.muted", lacks ? `Needs ${lacks}` : aim),
      );
    });
  const every = isBinary ? [] : [["", isForTags ? "Every tag" : "Every class (macro F1)"]];
  const positive = select(
    [...every, ...model.classes],
    query.class ?? (isBinary ? model.classes[1] : ""),
  );
  const metric = select(
    Object.entries(TARGETS).map(([key, text]) => [key, capital(text)]),
    picked,
  );
  const value = percentInput("such as 80", {
    value: picked && Number((100 * query[picked]).toPrecision(12)),
  });
  const classField = field(isForTags ? "For the tag" : "For the class", positive);
  const targetFields = [
    field("Target", metric, "A threshold is on the calibrated probability."),
    field("Target value, %", value, "A fit leaves a margin, so that it holds on new rows."),
  ];
  const element = h(
    "fieldset.stack",
    { onchange: update },
    h("legend", LABELS.objective),
    h("div.choices", choices),
    h("div.fields", classField, targetFields),
  );
  const objective = () => element.querySelector("[name=objective]:checked").value;

  function update() {
    const isTarget = objective() === "target";
    classField.hidden = !isTarget && objective() !== "f1";
    for (const each of targetFields) each.hidden = !isTarget;
    value.disabled = !isTarget;
    value.required = isTarget;
    positive.required = isTarget && !isForTags;
  }

  function request() {
    const named = positive.value ? { class: positive.value } : null;
    if (objective() === "target") return { target: { ...named, [metric.value]: shareOf(value) } };
    return { objective: objective() || null, target: objective() === "f1" ? named : null };
  }

  update();
  return { element, request };
}

/** A number or a flag where the text is one. The server says so if it wanted something else. */
function typed(text) {
  if (text === "true" || text === "false") return text === "true";
  return Number.isFinite(Number(text)) ? Number(text) : text;
}
