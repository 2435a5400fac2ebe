// Creating a model, from typed names or from files.

import { multipart } from "../api.js";
import { go, modelLink } from "../navigation.js";
import { heading } from "../ui/blocks.js";
import { dropzone, field, form } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { handOver, NAME_RULE, roleOf } from "./uploads.js";

export function newModelPage({ api }) {
  const name = h("input", { required: true, ...NAME_RULE, placeholder: "product-photos" });
  const typed = h("textarea", {
    rows: 4,
    placeholder: "cat\ndog\nbird",
    spellcheck: "false",
    oninput: () => take([]),
  });
  const chosen = h("p", { role: "status", hidden: true });
  let classes,
    others = [];

  function take(files) {
    classes =
      files.find((file) => roleOf(file) === "counts") ?? (files.length === 1 ? files[0] : null);
    if (files.length) others = files.filter((file) => file !== classes);
    if (classes) typed.value = "";
    const words = [
      classes && `The classes will come from ${classes.name}.`,
      others.length > 0 && `You can upload ${count(others.length, "other file")} next.`,
    ];
    fill(chosen, words.filter(Boolean).join(" ")).hidden = !words.some(Boolean);
  }

  async function create() {
    const model = name.value;
    const names = typed.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    if (!classes && names.length === 0)
      throw new Error("The model has no classes yet. Drop in a file of them, or type them.");
    if ((await api.all("models")).some((other) => other.name === model)) {
      throw new Error(`There is already a model called “${model}”. Choose another name.`);
    }
    await api.put(["models", model], classes ? multipart({ file: classes }) : { classes: names });
    handOver(others);
    go(modelLink(model, "data"));
  }

  const content = [
    field("Name", name, NAME_RULE.title),
    dropzone(
      "Drop in classes.csv",
      "With the columns name and, optionally, count. Other files can come along.",
      take,
    ),
    chosen,
    field("Or type the classes", typed, "One a line."),
  ];
  return h(
    "div.stack.narrow",
    heading(
      "h1",
      "New model",
      "A model is a name and its classes, in the order of your classifier's outputs.",
    ),
    h("div.card", form("Create model", create, content)),
  );
}
