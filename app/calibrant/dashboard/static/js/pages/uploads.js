// Dropped files. Each waits with a guess at what it is, from its name, until the user sends it.

import { multipart } from "../api.js";
import { badge, failure, name, warnings } from "../ui/blocks.js";
import { button, dropzone, field, select, toast } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { bytes } from "../ui/format.js";

export const NAME_RULE = {
  pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,127}",
  title: "Letters, digits, dots, dashes and underscores.",
  autocomplete: "off",
};

const ROLES = [
  ["dataset", "A dataset"],
  ["counts", "Training counts"],
  ["hierarchy", "The hierarchy"],
  ["costs", "The costs"],
  ["head", "The linear head"],
  ["version", "An exported version"],
];
const GUESSES = {
  counts: /^(classes|counts)\b/,
  hierarchy: /^(hierarchy|taxonomy)\b/,
  costs: /^costs?\b/,
  head: /^head\b/,
  version: /(-v\d+|^adjuster)\.safetensors$/,
};
const ARRAY = /(?:^|[ ._-])(logits|probabilities|features|labels)(?=$|[ ._-])/;
const KINDS = [
  ["", "Logits, unless named"],
  ["probabilities", "Probabilities"],
  ["features", "Features"],
];

/** What the server asks the user to settle, and the answers that it takes. */
const QUESTIONS = {
  dataset_exists: [["Replace it", { replace: true }]],
  ambiguous_labels: [
    ["They are class names", { labels_are: "names" }],
    ["They are column indices", { labels_are: "indices" }],
  ],
};

const stem = (file) => file.name.toLowerCase().replace(/\.[^.]*(\.gz)?$/, "");

/** `val_logits.npy` is the array `logits` of the dataset `val`. */
const arrayOf = (file) => stem(file).match(ARRAY)?.[1];
const datasetOf = (file) => stem(file).replace(ARRAY, "");

/** The uploads that files make: the arrays of one dataset go together, and the rest alone. */
function grouped(files) {
  const groups = d3.group(files, (file) => (arrayOf(file) ? datasetOf(file) : file)).values();
  return [...groups].flatMap((group) =>
    new Set(group.map(arrayOf)).size === group.length ? [group] : group.map((file) => [file]),
  );
}

export const roleOf = (file) =>
  Object.keys(GUESSES).find((role) => GUESSES[role].test(file.name.toLowerCase())) ?? "dataset";

let handedOver = [];

/** Leave files for the next uploader that is drawn. */
export function handOver(files) {
  handedOver = files;
}

/** `stored()` is called after each upload that the server took. */
export function uploader(own, stored, isTaken) {
  const list = h("div.stack");
  const waiting = new Set();
  const send = button("button.primary", "Upload", async () => {
    for (const entry of [...waiting])
      if (waiting.has(entry) && entry.isValid()) await entry.upload();
  });
  const staged = h("div.stack", list, h("div.row", send));

  function update() {
    staged.hidden = list.childElementCount === 0;
    send.hidden = waiting.size === 0;
  }

  function add(files) {
    for (const group of grouped(files)) {
      const entry = stage(own, group, isTaken, (wasStored) => {
        waiting.delete(entry);
        update();
        if (wasStored) stored();
      });
      waiting.add(entry);
      list.append(entry.element);
    }
    update();
  }

  add(handedOver.splice(0));
  const hint =
    "Datasets (npz, npy, safetensors, Parquet, CSV, JSON), counts, a hierarchy, costs or a head.";
  return h("div.card.stack.writes", dropzone("Drop files here, or choose them", hint, add), staged);
}

/** One upload: a file, or a dataset's arrays as a file each. */
function stage(own, files, isTaken, leave) {
  const [first] = files;
  const isOne = files.length === 1;
  const title = files.map((file) => file.name).join(" + ");
  const role = select(isOne ? ROLES : ROLES.slice(0, 1), roleOf(first), { onchange: showRole });
  const suggested = (isOne ? stem(first) : datasetOf(first) || "val")
    .replace(/[^a-z0-9._-]+/g, "-")
    .replace(/^[._-]+/, "");
  const dataset = h("input", { required: true, ...NAME_RULE, value: suggested });
  const kind = select(KINDS, "");
  const datasetFields = [field("Named", dataset), field("Holding", kind)];
  const outcome = h("div.stack.tight", { role: "status" });
  const size = h("span.small.muted", ` ${bytes(d3.sum(files, (file) => file.size))}`);
  const remove = () => (element.remove(), leave(false));
  const controls = h(
    "div.toolbar",
    h("div.file", h("strong", name(title)), size),
    field("Is", role),
    datasetFields,
    button("quiet.bad", "Remove", remove, `Remove ${title}`),
  );
  const element = h("div.staged", { role: "group", "aria-label": title }, controls, outcome);

  function showRole() {
    for (const each of datasetFields)
      each.style.visibility = role.value === "dataset" ? "" : "hidden";
    fill(
      outcome,
      isTaken(role.value) &&
        h("p.small.toned.caution", `This will replace the model's ${role.value}.`),
    );
  }

  function request(answers, onprogress) {
    const body = multipart(
      isOne ? { file: first } : Object.fromEntries(files.map((file) => [arrayOf(file), file])),
    );
    if (role.value === "version") return own.post(["versions", "import"], body, {}, onprogress);
    if (role.value !== "dataset") return own.put(role.value, body, {}, onprogress);
    return own.put(
      ["datasets", dataset.value],
      body,
      { input: kind.value, ...answers },
      onprogress,
    );
  }

  async function upload(answers = {}) {
    const bar = h("progress", { value: 0, "aria-label": `Uploading ${title}` });
    fill(outcome, bar);
    controls.inert = true;
    try {
      const reply = await request(answers, (share) => (bar.value = share));
      fill(
        element,
        h("div.row", h("strong", name(title)), badge("good", "Stored")),
        warnings(reply.warnings ?? []),
      );
      leave(true);
    } catch (error) {
      if (!element.isConnected) toast("bad", `${title} was not stored. ${error.message}`);
      const answer = ([text, more]) =>
        button("button", text, () => upload({ ...answers, ...more }));
      fill(outcome, failure(error), h("div.row", (QUESTIONS[error.code] ?? []).map(answer)));
    }
    controls.inert = false;
  }

  showRole();
  const isValid = () => role.value !== "dataset" || dataset.reportValidity();
  return { element, upload, isValid };
}
