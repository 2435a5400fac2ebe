// Every version: compare, promote, roll back, describe, export and delete.

import { saveAs, SERVER } from "../api.js";
import { modelLink, refresh } from "../navigation.js";
import { changeOf, METRICS } from "../results/metrics.js";
import { inputOf, methodOf, tagList, takes, targetOf } from "../results/version.js";
import { badge, empty, heading, name } from "../ui/blocks.js";
import { button, field, form, lines, modal } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { capital, moment, versionLabel, versionName } from "../ui/format.js";
import { drawnColumn, table } from "../ui/table.js";
import { deleteButton, promoteButton } from "./actions.js";
import { RAW } from "./choosers.js";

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
      (each) =>
        each.version > 0 && [
          name(methodOf(each)),
          h("div.small.muted.wrapped", origin(each)),
          annotations(each),
        ],
    ),
    drawnColumn("Its objective, against raw", gain),
    drawnColumn("", (each) => actions(context, each, live.version)),
  ];
  const about = "Metrics are cross-validated on each version's own dataset, with 95% intervals.";
  return [
    h(
      "section.card.stack.versions.records",
      h(
        "div.row.spread",
        heading("h2", "Versions", about),
        previous &&
          promoteButton(own, live.version, previous.version, "button", { verb: "Roll back to" }),
      ),
      table("Versions", columns, versions),
    ),
    usage(model, await own.get(["versions", live.version])),
  ];
}

const origin = ({ dataset, created_at: made }) => [
  dataset && ["On ", name(dataset), ", "],
  moment(made),
];

const annotations = ({ description, tags }) =>
  h("div.small.wrapped", description && h("div", description), tagList(tags));

function gain(version) {
  const { metrics, objective } = version;
  if (!metrics) return version.version > 0 && h("span.muted", "Not validated");
  const key = [objective === "f1" ? "micro_f1" : objective, "log_loss"].find(
    (each) => metrics.change[each],
  );
  const { label, show } = METRICS[key];
  const target = targetOf(version);
  return [
    `${label} ${show(metrics[key])} `,
    h("span.small.muted", changeOf(key, metrics.change[key], metrics.rows)),
    target && h("div.small.muted.wrapped", capital(target)),
  ];
}

/** The fields for a version's description and tags, and `values()` as the API takes them. */
export function annotationFields({ description, tags = {} } = {}) {
  const pairs = Object.entries(tags).map(([key, value]) => `${key}=${value}`);
  const text = h("textarea", { rows: 2 }, description);
  const typed = h(
    "textarea",
    { rows: 2, spellcheck: "false", placeholder: "checkpoint=epoch-40" },
    pairs.join("\n"),
  );
  function pair(line) {
    const [, key, value] = line.match(/^(.+?)\s*=\s*(.*)$/) ?? [];
    if (!key) throw new Error(`“${line}” under “Tags” has no “=”. Write each tag as key=value.`);
    return [key, value];
  }
  return {
    fields: [field("Description", text), field("Tags", typed, "One key=value a line.")],
    // Tags that were not edited are sent back as they came, whatever characters they hold.
    values: () => ({
      description: text.value.trim() || null,
      tags: typed.value === typed.defaultValue ? tags : Object.fromEntries(lines(typed).map(pair)),
    }),
  };
}

function describe(own, record) {
  const { fields, values } = annotationFields(record);
  async function save() {
    const { description, tags } = values();
    const removed = Object.fromEntries(Object.keys(record.tags).map((key) => [key, null]));
    await own.patch(["versions", record.version], { description, tags: { ...removed, ...tags } });
    refresh();
  }
  const title = `Describe ${versionName(record.version)}`;
  const cancel = button("quiet", "Cancel", () => dialog.close());
  const dialog = modal(
    title,
    form("Save", save, h("div.row.spread", h("h2", title), cancel), fields),
  );
}

function actions(context, record, live) {
  const { own, model } = context;
  const { version } = record;
  const what = versionName(version);
  const save = (format) => async () =>
    saveAs(
      `${model.name}-v${version}.${format}`,
      await own.blob(["versions", version, "export"], { format }),
    );
  const compare = {
    href: modelLink(model.name, [], { version, baseline: live }),
    "aria-label": `Compare ${what} with the live version`,
  };
  return h(
    "div.row",
    version !== live && [
      h("a.quiet", compare, "Compare"),
      promoteButton(own, live, version, "quiet", { text: "Promote" }),
    ],
    version > 0 && [
      button("quiet.writes", "Describe", () => describe(own, record), `Describe ${what}`),
      button("quiet", "Export", save("safetensors"), `Export ${what}`),
      button("quiet", "ONNX", save("onnx"), `Export ${what} as ONNX`),
    ],
    version > 0 &&
      version !== live &&
      deleteButton(own, ["versions", version], what, "Requests that name it will fail."),
  );
}

function usage(model, live) {
  const kind = inputOf(live);
  const segments = live.needs.flatMap((need) => need.match(/(?<=^segments\.).*/s) ?? []);
  const columns = segments.map((each) => JSON.stringify(each)).map((key) => `${key}: rows[${key}]`);
  const given = [
    `${kind}=${kind}`,
    live.needs.includes("amounts") && "amounts=amounts",
    columns.length > 0 && `segments={${columns.join(", ")}}`,
  ].filter(Boolean);
  const code = `from calibrant import Client\n\nmodel = Client("${SERVER}").model("${model.name}")\nmodel.predict(${given.join(", ")})`;
  const about = `It takes ${takes(live)}. ${live.decision.summary}`;
  return h("section.card.stack", heading("h2", "Use the live version", about), h("pre", code));
}
