// Every version: compare, promote, roll back, export and delete.

import { SERVER } from "../api.js";
import { modelLink } from "../navigation.js";
import { changeOf, FIGURES } from "../results/figures.js";
import { methodOf } from "../results/recipe.js";
import { badge, empty, heading, name } from "../ui/blocks.js";
import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { moment, versionLabel, versionName } from "../ui/format.js";
import { drawnColumn, table } from "../ui/table.js";
import { RAW } from "./choosers.js";
import { deleteButton } from "./deletion.js";
import { promoteButton } from "./promotion.js";

export async function versionsTab(context) {
  const { own, model } = context;
  const [fitted, live] = await Promise.all([own.all("versions"), own.get("live")]);
  if (fitted.length === 0) {
    const fit = h(
      "a.button.primary.writes",
      { href: modelLink(model.name, "fit") },
      "Fit a version",
    );
    return empty(
      "No versions yet",
      "Each fit makes a version. Until one is promoted, the raw model answers.",
      fit,
    );
  }
  const versions = [...fitted, RAW];
  const previous = versions.find((each) => each.version === live.previous);
  const columns = [
    drawnColumn("Version", ({ version }) => [
      h("a", { href: modelLink(model.name, [], { version }) }, h("strong", versionLabel(version))),
      version === live.version && [" ", badge("good", "Live")],
    ]),
    drawnColumn(
      "Method",
      (each) => each.version > 0 && [name(methodOf(each)), h("div.small.muted", origin(each))],
    ),
    drawnColumn("Its objective, against raw", gain),
    drawnColumn("", (each) => actions(context, each, live.version)),
  ];
  const about = "Figures are cross-validated on each version's own dataset, with 95% intervals.";
  return [
    h(
      "section.card.stack.versions",
      h(
        "div.row.spread",
        heading("h2", "Versions", about),
        previous && promoteButton(context, previous, "button", "Roll back to"),
      ),
      table("Versions", columns, versions),
    ),
    usage(
      model,
      versions.find((each) => each.version === live.version),
    ),
  ];
}

const origin = ({ dataset, created_at: made }) => [
  dataset && ["On ", name(dataset), ", "],
  moment(made),
];

function gain({ metrics, objective }) {
  const interval = metrics?.change[objective];
  if (!interval) return null;
  const { label, show } = FIGURES[objective];
  return [
    `${label} ${show(metrics[objective])}`,
    h("div.small.muted", changeOf(objective, interval, metrics.rows)),
  ];
}

function actions(context, record, live) {
  const { own, model } = context;
  const { version } = record;
  const what = versionName(version);
  const save = () =>
    own.download(["versions", version, "export"], {}, `${model.name}-v${version}.safetensors`);
  const compare = {
    href: modelLink(model.name, [], { version, baseline: live }),
    "aria-label": `Compare ${what} with the live version`,
  };
  return h(
    "div.row",
    version !== live && [
      h("a.quiet", compare, "Compare with live"),
      promoteButton(context, record, "quiet", "Promote", "Promote"),
    ],
    version > 0 && button("quiet", "Export", save, `Export ${what}`),
    version > 0 &&
      version !== live &&
      deleteButton(own, ["versions", version], what, "Requests that name it will fail."),
  );
}

function usage(model, live) {
  const kind = live?.needs_features ? "features" : "logits";
  const code = `from calibrant import Client\n\nmodel = Client("${SERVER}").model("${model.name}")\nmodel.predict(${kind}=${kind})`;
  return h("section.card.stack", heading("h2", "Use the live version"), h("pre", code));
}
