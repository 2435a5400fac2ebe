// Small pieces that every page uses. A tone is good, bad, caution, accent or plain.

import { h, present } from "./dom.js";
import { percent, range } from "./format.js";
import { namingControls } from "./labels.js";

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

export const notice = (tone, ...content) => h(`div.notice.${tone}`, content);

/** The server's messages put code between backticks. */
export const prose = (text) =>
  namingControls(text)
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 ? h("code", part) : part));

export const warnings = (texts) => texts.map((text) => notice("caution", prose(text)));

export const failure = (error) => h("div.notice.bad", { role: "alert" }, prose(error.message));

/** A user's name for something: cut short where it is long, and whole on hover. */
export const name = (text) => h("bdi.name", { title: text }, text);

export const heading = (tag, title, about) =>
  h("div.stack.tight", h(tag, title), about && h("p.muted", about));

export const empty = (title, advice, ...next) =>
  h("div.card.empty", h("h2", title), h("p", advice), next);

export const readOnly = (action) =>
  empty("This key is read-only", `To ${action}, use a key with the write scope.`);

/** Cards side by side under a title; nothing, if there are none. */
export function section(title, ...cards) {
  const shown = present(cards);
  return shown.length > 0 && h("section.stack", h("h2", title), h("div.columns", shown));
}

/** Terms and their values. Those without a value are left out. */
export const facts = (entries) =>
  h(
    "dl.facts",
    Object.entries(entries).map(([term, value]) => (value ? [h("dt", term), h("dd", value)] : [])),
  );

/** One large number, for a `dl.tiles`. */
export const tile = (label, value, ...notes) =>
  h(
    "div",
    h("dt", label),
    h("dd.value", value),
    notes.filter(Boolean).map((note) => h("dd.small.muted", note)),
  );

/** The tile of an `{ estimate, low, high }`; nothing, if there is none. */
export const intervalTile = (label, interval, { show = percent, note } = {}) =>
  interval && tile(label, show(interval.estimate), range(interval, show), note);
