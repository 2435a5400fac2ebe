// Dropped files. The server says what each one is, and nothing is stored until the user agrees.

import { multipart } from "../api.js";
import { badge, failure, name, warnings } from "../ui/blocks.js";
import { button, checkbox, dropzone, field, select, toast } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { bytes } from "../ui/format.js";
import { LABELS } from "../ui/labels.js";
import { datasetOptions, KINDS, MOST_FILES, NAME_RULE, readingView, refused } from "./reading.js";

/** The kinds of file that are stored only as a part of a dataset. */
const PARTS = ["labels", "features", "weights", "groups", "amounts"];
const NOT_FOR_TAGS = ["hierarchy", "costs", "amounts"];

let handedOver = [];

/** Leave files for the next uploader that is drawn. */
export function handOver(files) {
  handedOver = files;
}

/**
 * `stock()` gives the model's record and datasets as they stand, and `stored()` is awaited after
 * each upload that the server took.
 */
export function uploader(own, stock, stored) {
  const list = h("div.stack");
  const progress = h("div", { role: "status", hidden: true });
  const waiting = new Set();
  let turn = Promise.resolve();
  const send = button("button.primary", "Upload", async () => {
    await turn;
    for (const entry of [...waiting]) if (waiting.has(entry)) await entry.upload();
  });
  const staged = h("div.stack", list, progress, h("div.row", send));

  const queue = {
    own,
    stock,
    stored,
    datasets: () => [...waiting].filter((entry) => entry.kind === "dataset"),
    add(files, reading) {
      const entry = new Upload(queue, files, reading);
      waiting.add(entry);
      list.append(entry.element);
      update();
      return entry;
    },
    leave(entry) {
      waiting.delete(entry);
      update();
    },
  };

  function update() {
    staged.hidden = list.childElementCount === 0 && progress.hidden;
    send.hidden = waiting.size === 0;
    for (const entry of waiting) if (PARTS.includes(entry.kind)) entry.drawControls();
  }

  /** Outputs and labels that wait alone are read again with the new files, to find each other. */
  async function inspect(dropped) {
    const halves = [...waiting].filter((entry) => entry.isHalf);
    const files = [...halves.map((entry) => entry.files.file), ...dropped];
    const bar = h("progress", { value: 0, "aria-label": "Reading the files" });
    fill(progress, h("p.muted", "Reading the files…"), bar).hidden = false;
    update();
    try {
      for (let start = 0; start < files.length; start += MOST_FILES) {
        const some = Object.fromEntries([...files.entries()].slice(start, start + MOST_FILES));
        const { items } = await own.post(
          "inspect",
          multipart(some),
          {},
          (share) => (bar.value = share),
        );
        for (const reading of items) {
          const places = Object.values(reading.parts);
          if (places.length === 1 && halves[places[0]]) continue;
          for (const place of places) halves[place]?.remove();
          queue.add(
            Object.fromEntries(
              Object.entries(reading.parts).map(([part, at]) => [part, files[at]]),
            ),
            reading,
          );
        }
      }
      progress.hidden = true;
    } catch (error) {
      fill(progress, failure(error));
    }
    update();
  }

  const take = (files) => (turn = turn.then(() => inspect(files)));
  update();
  if (handedOver.length) take(handedOver.splice(0));
  const others = stock().model.task === "multilabel" ? "counts" : "counts, a hierarchy, costs";
  const hint = `Datasets (npz, npy, safetensors, Parquet, CSV, JSON), ${others}, a head or an exported version.`;
  return h(
    "div.card.stack.writes",
    dropzone("Drop files here, or choose them", hint, take),
    staged,
  );
}

/** A dataset's name: its file's, or the words that its files' names share. */
function suggestedName(files) {
  const words = (file) => file.name.toLowerCase().replace(/\.[^.]*(\.gz)?$/, "");
  const shared = d3.intersection(...files.map((file) => words(file).split(/[ ._-]+/)));
  const text = files.length === 1 ? words(files[0]) : [...shared].join("-");
  return text.replace(/[^a-z0-9._-]+/g, "-").replace(/^[._-]+/, "") || "val";
}

/** One thing to store: a file, or a dataset's parts. Every change is tried in a dry run. */
class Upload {
  #outcome = h("div.stack.tight", { role: "status" });
  #controls = h("div.stack.tight");
  #name = h("input", { required: true, ...NAME_RULE, oninput: () => this.#drawReplacing() });
  #replace = h("input", { type: "checkbox" });
  #replacing = h("div");
  #details = h("details");
  /** The stored dataset that these labels are to be added to. */
  #host = "";
  #columns = [];
  #reading;
  #dryRun = Promise.resolve();

  /** `files` are by the name of their part; `reading` is the server's of them. */
  constructor(queue, files, reading) {
    Object.assign(this, { queue, files, kind: reading.kind });
    // Unnamed outputs are logits, so probabilities that were known by their values must be said.
    this.options = reading.input === "probabilities" ? { input: reading.input } : {};
    this.#name.value = suggestedName(Object.values(files));
    this.element = h("div.staged", { role: "group" }, this.#controls, this.#outcome, this.#details);
    this.#show(reading);
    this.drawControls();
  }

  get title() {
    return Object.values(this.files)
      .map((file) => file.name)
      .join(" + ");
  }

  get datasetName() {
    return this.#name.value;
  }

  /** Whether it is labels without outputs, or outputs without labels. */
  get isHalf() {
    const { error, labelled_rows: labelled } = this.#reading;
    const isAlone = Object.keys(this.files).length === 1 && !error;
    return isAlone && (this.kind === "labels" || (this.kind === "dataset" && !labelled));
  }

  remove() {
    this.element.remove();
    this.queue.leave(this);
  }

  drawControls() {
    const files = Object.values(this.files);
    const isForTags = this.queue.stock().model.task === "multilabel";
    const kinds = Object.entries(KINDS).filter(([kind]) =>
      files.length > 1
        ? kind === "dataset"
        : !(isForTags && NOT_FOR_TAGS.includes(kind) && kind !== this.kind),
    );
    const onchange = (event) => {
      [this.kind, this.#host] = [event.target.value, ""];
      this.drawControls();
      this.#controls.querySelector("select").focus();
      this.check();
    };
    const unknown = this.kind === "unknown" ? [["unknown", "Not recognised"]] : [];
    this.element.setAttribute("aria-label", this.title);
    const size = h("span.small.muted", ` ${bytes(d3.sum(files, (file) => file.size))}`);
    const toolbar = h(
      "div.toolbar",
      h("div.file", h("strong", this.title), size),
      field("Is", select([...unknown, ...kinds], this.kind, { onchange })),
      this.kind === "dataset" && field("Named", this.#name),
      PARTS.includes(this.kind) && this.#hostMenu(),
      files.length > 1 &&
        button("quiet", "Separate", () => this.#separate(), `Separate ${this.title}`),
      button("quiet.bad", "Remove", () => this.remove(), `Remove ${this.title}`),
    );
    fill(this.#controls, toolbar, this.#replacing);
    this.#drawReplacing();
    this.#details.hidden = this.kind !== "dataset";
  }

  #drawReplacing() {
    const { model, datasets } = this.queue.stock();
    const isTaken =
      this.kind === "dataset" && datasets.some((each) => each.name === this.datasetName);
    if (!isTaken) this.#replace.checked = false;
    fill(
      this.#replacing,
      isTaken && checkbox(LABELS.replace, this.#replace),
      model.resources.includes(this.kind) &&
        h("p.small.toned.caution", `This will replace the model's ${this.kind}.`),
    );
  }

  /** The datasets that lack this part: those that wait here, and stored ones that lack labels. */
  #hostMenu() {
    const waiting = this.queue.datasets().filter((entry) => !entry.files[this.kind]);
    const stored = this.queue
      .stock()
      .datasets.filter(
        (each) =>
          this.kind === "labels" && each.labelled_rows === 0 && each.row_columns.length === 0,
      );
    const onchange = ({ target: { selectedIndex, value } }) => {
      const entry = waiting[selectedIndex - 1];
      if (entry) return entry.#join(this);
      this.#host = value;
      this.check();
    };
    const options = [
      ["", "Choose…"],
      ...waiting.map((entry, at) => [` ${at}`, entry.title]),
      ...stored.map((each) => [each.name, `${each.name} (stored)`]),
    ];
    return field("Of the dataset", select(options, this.#host, { onchange }));
  }

  #join(part) {
    this.files[part.kind] = part.files.file;
    this.#name.value = suggestedName(Object.values(this.files));
    part.remove();
    this.drawControls();
    this.check();
  }

  #separate() {
    const { file, ...parts } = this.files;
    this.files = { file };
    this.drawControls();
    this.check();
    for (const [kind, each] of Object.entries(parts)) this.queue.add({ file: each }, blank(kind));
  }

  #show(reading) {
    this.#reading = reading;
    const fileNames = Object.values(this.files).map((file) => file.name);
    const columns = reading.columns
      ?.map((each) => each.name)
      .filter((each) => !fileNames.includes(each));
    // The controls are kept while the columns stay the same, so that they keep the focus.
    if (!this.#details.firstChild || (columns && String(columns) !== String(this.#columns))) {
      this.#columns = columns ?? [];
      const { task } = this.queue.stock().model;
      const controls = datasetOptions(this.options, this.#columns, task, () => this.check());
      fill(this.#details, h("summary", "Change how it is read"), h("div.stack", controls));
    }
    this.#details.open ||= Boolean(reading.error);
    const advice = this.#advice();
    fill(this.#outcome, readingView(reading), advice && h("p.toned.caution", advice));
  }

  /** Why it cannot be stored as it stands, if that is not the file's fault. */
  #advice() {
    if (this.kind === "unknown") return "Say what it is under “Is”, or remove it.";
    if (this.kind === "classes") return "The model has its classes already, so this is not stored.";
    if (PARTS.includes(this.kind) && !this.#host)
      return "Drop in its outputs too, or choose them under “Of the dataset”.";
  }

  /** Ask the server how it would read the files now. Only the latest answer is shown. */
  check() {
    if (this.#advice() || this.kind === "version") {
      this.#dryRun = Promise.resolve();
      return this.#show(blank(this.kind));
    }
    this.#outcome.ariaBusy = "true";
    const dryRun = (this.#dryRun = this.#request({ dry_run: true })
      .catch(refused)
      .then((reading) => {
        this.#outcome.ariaBusy = null;
        if (dryRun === this.#dryRun && this.element.contains(this.#outcome)) this.#show(reading);
      }));
  }

  async #request(query, onprogress) {
    const { own, stock } = this.queue;
    const body = multipart(this.files);
    if (this.kind === "version") return own.post(["versions", "import"], body, {}, onprogress);
    if (this.kind === "dataset") {
      const asked = { ...this.options, replace: this.#replace.checked, ...query };
      return own.put(["datasets", this.datasetName || "unnamed"], body, asked, onprogress);
    }
    if (!this.#host) return own.put(this.kind, body, query, onprogress);

    // A stored dataset never changes, so its arrays are sent again beside the labels.
    const host = stock().datasets.find((each) => each.name === this.#host);
    const arrays = new File(
      [await own.blob(["datasets", host.name, "arrays"])],
      `${host.name}.safetensors`,
    );
    const parts = {
      [host.kind]: arrays,
      ...(host.features && { features: arrays }),
      labels: this.files.file,
    };
    return own.put(
      ["datasets", host.name],
      multipart(parts),
      { replace: true, ...query },
      onprogress,
    );
  }

  /** Store it, unless its dry run was refused or something is still to be said. */
  async upload() {
    await this.#dryRun;
    const isNamed = this.kind !== "dataset" || this.#name.reportValidity();
    if (this.#reading.error || this.#advice() || !isNamed) return;
    const bar = h("progress", { value: 0, "aria-label": `Uploading ${this.title}` });
    fill(this.#outcome, bar);
    this.#controls.inert = this.#details.inert = true;
    let reply;
    try {
      reply = await this.#request({}, (share) => (bar.value = share));
    } catch (error) {
      if (!this.element.isConnected) toast("bad", `${this.title} was not stored. ${error.message}`);
      this.#controls.inert = this.#details.inert = false;
      fill(this.#outcome, failure(error));
      await this.queue.stored();
      return this.#drawReplacing();
    }
    await this.queue.stored();
    const what = {
      dataset: `the dataset “${reply.name}”`,
      labels: `the labels of “${reply.name}”`,
      version: `version ${reply.version}`,
    }[this.kind];
    const stored = badge("good", "Stored");
    fill(
      this.element,
      h(
        "div.row",
        h("strong", name(this.title)),
        stored,
        h("span.muted", `as ${what ?? `the ${this.kind}`}`),
      ),
      warnings(reply.warnings ?? []),
    );
    this.queue.leave(this);
  }
}

/** The reading of a file whose kind has no dry run. */
const blank = (kind) => ({ kind, columns: [], preview: [], warnings: [] });
