// All models.

import { modelLink } from "../navigation.js";
import { badge, empty, heading } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { count, versionLabel } from "../ui/format.js";

export const liveBadge = ({ live_version: live }) =>
  badge(live ? "good" : "plain", `${versionLabel(live)} is live`);

export const classCount = ({ task, class_count: size }) =>
  task === "multilabel" ? `${count(size, "tag")}, multi-label` : count(size, "class", "classes");

export async function modelsPage({ api }) {
  const models = await api.all("models");
  const create = h("a.button.primary.writes", { href: "#/new" }, "New model");
  if (models.length === 0) {
    return empty(
      "Make a classifier better without retraining it",
      "Name its classes, and upload its outputs on some labelled rows that it was not trained on. Calibrant fits " +
        "an adjustment, shows what it gains, and serves it.",
      create,
      h("p.small", "To look around first, run ", h("code", "calibrant demo"), "."),
    );
  }
  return h(
    "div.stack",
    h("div.row.spread", heading("h1", "Models"), create),
    h("div.models", models.map(card)),
  );
}

function card(model) {
  const sizes = [
    classCount(model),
    count(model.dataset_count, "dataset"),
    count(model.version_count, "version"),
  ];
  return h(
    "a.card.stack.tight",
    { href: modelLink(model.name) },
    h("div.row.spread", h("h2", model.name), liveBadge(model)),
    h("p.muted", sizes.join(" · ")),
  );
}
