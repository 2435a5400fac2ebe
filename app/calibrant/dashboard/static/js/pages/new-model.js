// Creating a model, from typed class names or from files. Their order is shown before it is made.

import { multipart } from "../api.js";
import { go, modelLink } from "../navigation.js";
import { failure, heading, name, notice, readOnly, warnings } from "../ui/blocks.js";
import { button, dropzone, field, form, lines, select } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { classTable } from "./resources.js";
import { KINDS, MOST_FILES, NAME_RULE, readingView, refused } from "./reading.js";
import { handOver } from "./uploads.js";

const TASKS = [
  ["multiclass", "One class a row (binary or multiclass)"],
  ["multilabel", "Any number of tags a row (multi-label)"],
];

export function newModelPage({ api, canWrite }) {
  if (!canWrite) return readOnly("create a model");
  const modelName = h("input", { required: true, ...NAME_RULE, placeholder: "product-photos" });
  const task = select(TASKS, "multiclass", { onchange: () => files.length && inspect() });
  const typed = h("textarea", {
    rows: 4,
    placeholder: "cat\ndog\nbird",
    spellcheck: "false",
    oninput: draw,
  });
  const [listing, order] = [h("div.stack.tight"), h("div.stack.tight", { role: "status" })];
  let files = [];
  let kinds = new Map();
  /** Where the classes come from unless some are typed: `{ file, column, reading, isList }`. */
  let source;
  let turn = Promise.resolve();

  /** One request at a time, so that the last answer is to the last change. */
  function inTurn(work) {
    fill(order, h("p.muted", "Reading the files…"));
    turn = turn.then(work).then(draw, (error) => {
      source = null;
      draw();
      order.prepend(failure(error));
    });
  }

  const inspect = () =>
    inTurn(async () => {
      // Class lists are small, so they are among these even when there are too many files.
      const some =
        files.length > MOST_FILES
          ? d3.sort(files, (file) => file.size).slice(0, MOST_FILES)
          : files;
      const { items } = some.length
        ? await api.post("inspect", multipart({ ...some }), { task: task.value })
        : { items: [] };
      const partsOf = (reading) => Object.values(reading.parts).map((at) => some[at]);
      kinds = new Map(
        items.flatMap((reading) => partsOf(reading).map((file) => [file, reading.kind])),
      );
      const usable = items.filter((reading) => !reading.error);
      const reading =
        usable.find((each) => each.kind === "classes") ??
        usable.find((each) => each.kind === "dataset");
      source = reading && {
        file: partsOf(reading)[0],
        reading,
        isList: reading.kind === "classes",
      };
    });

  const readAsList = (file, column) =>
    inTurn(async () => {
      const columns = source?.file === file ? source.reading.columns : [];
      const query = { task: task.value, labels: column, dry_run: true };
      const reading = await api
        .put(["models", modelName.value || "unnamed"], multipart({ file }), query)
        .catch(refused);
      source = { file, column, reading: { columns, ...reading }, isList: true };
    });

  function fileRow(file) {
    const isSource = source?.file === file && source.isList;
    const remove = () => {
      files = files.filter((each) => each !== file);
      inspect();
    };
    return h(
      "div.row.spread",
      h(
        "span",
        h("strong", name(file.name)),
        " ",
        h("span.muted", isSource ? "The class list" : KINDS[kinds.get(file)]),
      ),
      h(
        "div.row",
        !isSource &&
          button(
            "quiet",
            "Use as class list",
            () => readAsList(file),
            `Use ${file.name} as the class list`,
          ),
        button("quiet.bad", "Remove", remove, `Remove ${file.name}`),
      ),
    );
  }

  function draw() {
    fill(listing, files.map(fileRow));
    const names = lines(typed);
    const isOverruled = names.length > 0 && source?.isList;
    fill(
      order,
      isOverruled &&
        notice(
          "plain",
          `The typed classes are used, not those of ${source.file.name}. Clear them to use the file's.`,
        ),
      names.length > 0
        ? inOrder(names, "as typed")
        : source
          ? fromFile(source)
          : files.length > 0 &&
            notice(
              "caution",
              "None of these files gives the classes. Drop in a class list, or type them.",
            ),
    );
  }

  function fromFile({ file, column, reading, isList }) {
    const columns = isList ? reading.columns.map((each) => each.name) : [];
    const onchange = (event) => readAsList(file, event.target.value);
    return [
      columns.length > 1 &&
        field(
          "Column of class names",
          select([["", "As the file says"], ...columns], column ?? "", { onchange }),
        ),
      reading.error
        ? readingView(reading)
        : [inOrder(reading.classes, `from ${file.name}`), warnings(reading.warnings)],
    ];
  }

  async function create() {
    await turn;
    const [model, names] = [modelName.value, lines(typed)];
    if (names.length === 0 && !source?.reading.classes)
      throw new Error("The model has no classes yet. Drop in a file of them, or type them.");
    if ((await api.all("models")).some((other) => other.name === model))
      throw new Error(`There is already a model called “${model}”. Choose another name.`);
    const list = names.length === 0 && source.isList && source.file;
    const body = list
      ? multipart({ file: list })
      : { classes: names.length ? names : source.reading.classes };
    await api.put(["models", model], body, { task: task.value, labels: list && source.column });
    handOver(files.filter((file) => file !== list));
    go(modelLink(model, "data"));
  }

  function take(dropped) {
    files = [
      ...files.filter((file) => !dropped.some((each) => each.name === file.name)),
      ...dropped,
    ];
    inspect();
  }

  const content = [
    field("Name", modelName, NAME_RULE.title),
    field("Task", task),
    dropzone(
      "Drop in a class list",
      "A CSV, text or JSON file of the names. Datasets and other files can come along.",
      take,
    ),
    listing,
    field("Or type the classes", typed, "One a line."),
    order,
  ];
  const about = "A model is a name and its classes, in the order of your classifier's outputs.";
  return h(
    "div.stack.narrow",
    heading("h1", "New model", about),
    h("div.card", form("Create model", create, content)),
  );
}

const inOrder = (classes, origin) => [
  heading(
    "h3",
    `${count(classes.length, "class", "classes")}, ${origin}`,
    "Check that this is the order of the classifier's outputs.",
  ),
  classTable(classes),
];
