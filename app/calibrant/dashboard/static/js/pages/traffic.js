// What the model's predictions say of its accuracy in deployment.

import { drift, liveAccuracy } from "../charts/traffic.js";
import { refresh } from "../navigation.js";
import { DRIFTS } from "../results/drift.js";
import { badge, empty, tile, warnings } from "../ui/blocks.js";
import { button, later } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import {
  capital,
  count,
  moment,
  percent,
  range,
  versionName,
  whole,
  wholePercent,
} from "../ui/format.js";
import { chooser, labelled, names, referenceOf, versionOptions } from "./choosers.js";

const SPANS = [48, 200].map((windows) => [String(windows), `The latest ${windows} windows`]);

export async function trafficTab({ own, model, query }) {
  const [versions, known, record] = await Promise.all([
    own.all("versions"),
    own.all("datasets").then(labelled),
    own.get(["versions", query.version ?? model.live_version]),
  ]);
  const { version } = record;
  const reference = referenceOf(known, record, query.reference)?.name;
  const limit = query.limit ?? SPANS[0][0];
  return [
    h(
      "div.toolbar",
      chooser("Version", "version", versionOptions(model, versions), version),
      reference && chooser("Labelled reference", "reference", names(known), reference),
      chooser("Show", "limit", SPANS, limit),
      h("div.row", button("button", "Refresh", refresh)),
    ),
    later(
      own.get("traffic", { version, reference, limit }).then((found) => draw(found, version)),
      "Estimating…",
    ),
  ];
}

function draw({ enabled, windows, warnings: notes }, version) {
  if (!enabled) {
    return empty("This server keeps no traffic", [
      "To watch accuracy and drift, set ",
      h("code", "CALIBRANT_TRAFFIC_RETENTION_DAYS"),
      " above 0.",
    ]);
  }
  if (windows.length === 0) {
    return empty(
      `No recent predictions by ${versionName(version)}`,
      "Once it answers requests, this page estimates its accuracy and tests for drift, with no labels needed.",
    );
  }
  return [summary(windows, version), warnings(notes), liveAccuracy(windows), drift(windows)];
}

function summary(windows, version) {
  const latest = windows.findLast((window) => window.accuracy);
  const measured = windows.findLast((window) => window.realised_accuracy);
  const kind = DRIFTS[latest?.drift?.kind];
  const header = latest
    ? [
        kind && badge(kind.tone, kind.label),
        h(
          "h2",
          `${capital(versionName(version))} was probably right on ${range(latest.accuracy, wholePercent)} of its latest rows.`,
        ),
        h(
          "p.muted",
          `That is the window from ${moment(latest.start)}, of ${count(latest.rows, "row")}. `,
          kind?.words,
        ),
      ]
    : [
        h("h2", "No window has an estimate yet."),
        h("p.muted", "An estimate needs enough rows, and a labelled dataset as its reference."),
      ];
  return h(
    "section.card.verdict",
    h("header", header),
    h(
      "dl.figures",
      latest &&
        tile(
          "Estimated accuracy",
          percent(latest.accuracy.estimate),
          range(latest.accuracy, percent),
        ),
      measured &&
        tile(
          "Last measured",
          percent(measured.realised_accuracy.estimate),
          `${count(measured.labelled_rows, "label")}, from ${moment(measured.start)}`,
        ),
      tile(
        "Windows with drift",
        whole(windows.filter((window) => window.drift?.drifted).length),
        `Of ${whole(windows.length)}`,
      ),
      tile(
        "Rows",
        whole(d3.sum(windows, (window) => window.rows)),
        `Since ${moment(windows[0].start)}`,
      ),
    ),
  );
}
