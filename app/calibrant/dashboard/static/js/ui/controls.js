// Buttons, fields and forms. Each shows the server's own words when what it does is refused.

import { failure, name, notice, prose } from "./blocks.js";
import { fill, h, present } from "./dom.js";

const TOAST_MS = 8000;
let lastId = 0;

export function toast(tone, text) {
  const note = notice(tone, prose(text));
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** Runs `work` unless it is already running. A disabled button would lose the keyboard's focus. */
async function once(control, work, fail) {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true";
  try {
    await work();
  } catch (error) {
    fail(error);
  } finally {
    control.ariaDisabled = null;
  }
}

export function button(classes, text, work, label) {
  const onclick = () => once(control, work, (error) => toast("bad", error.message));
  const control = h(`button.${classes}`, { type: "button", onclick, "aria-label": label }, text);
  return control;
}

export function form(verb, work, ...content) {
  const submit = h("button.button.primary", verb);
  const outcome = h("div", { hidden: true });
  function onsubmit(event) {
    event.preventDefault();
    outcome.hidden = true;
    once(submit, work, (error) => (fill(outcome, failure(error)).hidden = false));
  }
  return h("form.stack", { onsubmit }, content, outcome, h("div.row", submit));
}

export function field(label, control, hint) {
  control.id ||= `field-${++lastId}`;
  const help = hint && h("span.small.muted", { id: `${control.id}-hint` }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div.field", h("label", { for: control.id }, label), control, help);
}

/** Options are values, or `[value, text]` pairs. */
export function select(options, chosen, attributes = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    attributes,
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export const checkbox = (label, input) => h("label.check", input, label);

/** A box for each of `options`. `change` is given those that are ticked. With an `id`, a box keeps the focus when the page is redrawn. */
export function checklist(legend, options, ticked, change, id) {
  const boxes = options.map((value) =>
    h("input", {
      type: "checkbox",
      id: id && `${id}-${value}`,
      value,
      checked: ticked.includes(value),
    }),
  );
  const onchange = () => change(boxes.filter((box) => box.checked).map((box) => box.value));
  const items = boxes.map((box) => checkbox(name(box.value), box));
  return h("fieldset", { onchange }, h("legend", legend), h("div.checklist", items));
}

/** The lines of a text area that are not blank. */
export const lines = (input) => present(input.value.split("\n").map((line) => line.trim()));

/** The file input covers the whole zone, so dropping, clicking and the keyboard are all native. */
export function dropzone(title, hint, take, { multiple = true } = {}) {
  const input = h("input", {
    type: "file",
    multiple,
    title: "",
    "aria-label": title,
    ondragenter: () => zone.classList.add("over"),
    ondragleave: () => zone.classList.remove("over"),
    ondrop: () => zone.classList.remove("over"),
    onchange() {
      const files = [...input.files];
      input.value = "";
      if (files.length) take(files);
    },
  });
  const zone = h("div.dropzone", h("strong", title), h("span.small.muted", hint), input);
  return zone;
}

/** Whether the user agrees. The focus starts on Cancel. */
export function confirm(question, consequence, verb, tone = "accent") {
  const answers = h(
    "div.row",
    h("button.button", "Cancel"),
    h(`button.button.primary.${tone}`, { value: "yes" }, verb),
  );
  const content = [h("h2", question), h("p.muted", consequence), answers];
  const dialog = modal(question, h("form.stack", { method: "dialog" }, content));
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")),
  );
}

/** An open dialog, which leaves the page when it is closed. */
export function modal(title, content) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** A placeholder that becomes what `content` resolves to, or the reason why it did not. */
export function later(content, waiting = "Loading…") {
  const holder = h("div.stack", h("p.loading", { role: "status" }, waiting));
  content.then(
    (ready) => fill(holder, ready),
    (error) => fill(holder, failure(error)),
  );
  return holder;
}
