// What the model's predictions, and their late labels, say of it in deployment.

import { movedClasses } from "../charts/estimates.js";
import { decisionRates, liveAccuracy, rowsAndStates } from "../charts/traffic.js";
import { refresh } from "../navigation.js";
import { statesOf } from "../results/states.js";
import { badge, empty, heading, notice, prose, tile, warnings } from "../ui/blocks.js";
import { button, later } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { capital, count, moment, range, versionName, whole, wholePercent } from "../ui/format.js";
import { LABELS } from "../ui/labels.js";
import { chooser, labelled, lostDataset, names, referenceOf, versionOptions } from "./choosers.js";
import { metricTiles, openRequest, requestForm } from "./label-requests.js";
import { ASK_FOR_REFERENCE } from "./shift.js";

const SPANS = [48, 200].map((windows) => [String(windows), `The latest ${windows} windows`]);
/** The server's warning where there is no reference, which this page gives in its own words. */
const NO_ESTIMATES = /^Version \d+ has no estimates\./;
const SAMPLES = {
  fair: "They are a fair sample of what was served.",
  weighted: "They are not a fair sample of what was served, so they are weighted to match it.",
};

export async function trafficTab({ own, model, query }) {
  const [versions, datasets, record] = await Promise.all([
    own.all("versions"),
    own.all("datasets"),
    own.get(["versions", query.version ?? model.live_version]),
  ]);
  const { version } = record;
  const hasEstimates = model.task === "multiclass";
  const known = hasEstimates ? names(labelled(datasets)) : [];
  const reference = hasEstimates ? referenceOf(datasets, record, query.reference)?.name : null;
  const limit = query.limit ?? SPANS[0][0];

  function draw({ enabled, windows, realised, warnings: notes }) {
    if (!enabled) {
      const setting = h("code", "CALIBRANT_TRAFFIC_RETENTION_DAYS");
      return empty("This server keeps no traffic", [
        "To watch accuracy and drift, set ",
        setting,
        " above 0.",
      ]);
    }
    if (windows.length === 0) {
      const watched = hasEstimates
        ? "estimates its accuracy and tests for drift"
        : "shows the rate of each tag";
      return empty(
        `No recent predictions by ${versionName(version)}`,
        `Once it answers requests, this page ${watched}, with no labels needed.`,
      );
    }
    // With no reference only a stuck window has a verdict, and one that is over is not the latest.
    const candidates = reference ? windows : windows.slice(-1);
    const latest = candidates.findLast((each) => each.accuracy || each.withheld);
    const rates = decisionRates(windows, model.classes, hasEstimates ? "Decision" : "Tag");
    return [
      summary(windows, latest, version, hasEstimates),
      warnings(notes.filter((text) => reference || !NO_ESTIMATES.test(text))),
      lateLabels(
        realised.find((each) => each.version === version),
        hasEstimates,
      ),
      hasEstimates && liveAccuracy(windows),
      h("div.columns", rates, latest?.accuracy && movedClasses(latest.moved_classes)),
      hasEstimates && [
        rowsAndStates(windows),
        !query.request && requestForm(own, "traffic", version),
      ],
    ];
  }

  const advice = known.length
    ? ASK_FOR_REFERENCE
    : " For estimates, upload a labelled dataset as the reference.";
  return [
    h(
      "div.toolbar",
      chooser("Version", "version", versionOptions(model, versions), version),
      known.length > 0 && chooser(LABELS.reference, "reference", known, reference),
      chooser("Show", "limit", SPANS, limit),
      h("div.row", button("button", "Refresh", refresh)),
    ),
    hasEstimates && !reference && notice("caution", lostDataset(datasets, record), advice),
    query.request && openRequest(own, query.request),
    later(own.get("traffic", { version, reference, limit }).then(draw), "Estimating…"),
  ];
}

function summary(windows, latest, version, hasEstimates) {
  const subject = versionName(version);
  const rows = d3.sum(windows, (each) => each.rows);
  let header = h("h2", `${capital(subject)} has answered ${count(rows, "row")}.`);
  if (latest) {
    const states = statesOf(latest);
    const title = latest.withheld
      ? `There is no estimate for the latest rows of ${subject}.`
      : `${capital(subject)} was probably right on ${range(latest.accuracy, wholePercent)} of its latest rows.`;
    header = [
      h(
        "div.row",
        states.map(({ tone, label }) => badge(tone, label)),
      ),
      h("h2", title),
      h(
        "p.muted",
        `That is the window from ${moment(latest.start)}, of ${count(latest.rows, "row")}. `,
        prose(latest.withheld ?? states.map((state) => state.words).join(" ")),
      ),
    ];
  } else if (hasEstimates) {
    header = [
      header,
      h("p.muted", "No window has an estimate. One needs enough rows, and a labelled reference."),
    ];
  }
  const flagged = windows.filter((each) => each.states.length > 0);
  return h(
    "section.card.summary",
    { "aria-label": "Summary" },
    h("header", header),
    h(
      "dl.tiles",
      latest && [
        metricTiles("Estimated", latest),
        tile("Windows in an alert state", whole(flagged.length), `Of ${whole(windows.length)}`),
      ],
      tile("Rows", whole(rows), `Since ${moment(windows[0].start)}`),
    ),
  );
}

/** The metrics from late labels, pooled over the windows that are shown. */
function lateLabels(found, hasOneClass) {
  if (!found) return null;
  const { labelled_rows: rows, reused_ids: reused, withheld } = found;
  const about = [
    `These windows have ${count(rows, "late label")}.`,
    withheld ?? SAMPLES[found.label_sample],
    reused > 0 &&
      `Ids that were served for different rows, whose labels are not used: ${whole(reused)}.`,
    !hasOneClass && !withheld && "Accuracy is exact match, and the others are micro-averaged.",
  ];
  return h(
    "section.card.summary",
    { "aria-label": "Late labels" },
    h("header", heading("h3", "From late labels", prose(about.filter(Boolean).join(" ")))),
    h("dl.tiles", metricTiles("Realised", found)),
  );
}
