// Following a job to its end, and the list of recent ones.

import { modelLink, repeat } from "../navigation.js";
import { badge, failure, heading, notice, prose, warnings } from "../ui/blocks.js";
import { button, toast } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { capital, moment, versionLabel, versionName, wholePercent } from "../ui/format.js";
import { drawnColumn, table } from "../ui/table.js";

const FOLLOW_MS = 400;
const LIST_MS = 2000;
const RECENT = 8;
const TONES = {
  queued: "plain",
  running: "accent",
  succeeded: "good",
  failed: "bad",
  cancelled: "plain",
};

/** The page of a job that has just been submitted, which moves on to its result. */
export const jobLink = (job) => modelLink(job.model, ["fit", job.id], { follow: true });

const wasRefused = ({ request, result }) => Boolean(request.promote && result && !result.promoted);

const isActive = (job) => job.status === "queued" || job.status === "running";

const status = (job) =>
  badge(
    TONES[job.status],
    capital(job.status) + (job.status === "running" ? `, ${wholePercent(job.progress)}` : ""),
  );

const promotion = (job) =>
  job.request.promote &&
  job.result &&
  (job.result.promoted ? badge("good", "Promoted") : badge("caution", "Not promoted"));

function title({ kind, request }) {
  const what = kind === "fit" ? `Fit ${request.method}` : capital(kind.replaceAll("_", " "));
  return request.dataset ? `${what} on “${request.dataset}”` : what;
}

/** Where a job's result is: a new version stands against the one that was live before it.
 * One for a given class prior stands against the raw model, whose metrics it has under that prior. */
async function destination(own, { model, request, result }) {
  if (!result.version) return modelLink(model, "data");
  const live = await own.get("live");
  const baseline = live.version === result.version ? live.previous : live.version;
  return modelLink(model, [], {
    version: result.version,
    baseline: (!Array.isArray(request.prior) && baseline) || null,
  });
}

export async function jobView({ api, own, model, query, signal }, id) {
  let job = await api.get(["jobs", id]);
  const [mark, notes] = [h("div.row", { role: "status" }), h("div.stack")];
  const bar = h("progress", { "aria-label": "Progress" });
  const cancel = button("button.writes", "Cancel", async () =>
    show(await api.post(["jobs", id, "cancel"])),
  );

  async function show(now) {
    job = now;
    fill(mark, status(job), promotion(job));
    bar.value = job.progress;
    bar.hidden = cancel.hidden = !isActive(job);
    fill(notes, warnings(job.warnings), job.error && failure(new Error(job.error.detail)));
    if (job.status !== "succeeded") return;
    const href = await destination(own, job);
    const { version, reason } = job.result;
    const ready = version ? `${versionLabel(version)} is ready.` : "The job is done.";
    const outcome = job.request.promote ? reason : ready;
    if (query.follow && !wasRefused(job)) {
      toast("good", outcome);
      return location.replace(href);
    }
    const open = h("a", { href }, version ? `Open ${versionName(version)}` : "Open the data");
    const tone = wasRefused(job) ? "caution" : "good";
    fill(notes, notice(tone, prose(outcome), " ", open), warnings(job.result.warnings ?? []));
  }

  await show(job);
  repeat(signal, FOLLOW_MS, async () => {
    if (!isActive(job)) return;
    await api.get(["jobs", id]).then(show, (error) => fill(notes, failure(error)));
  });
  return h(
    "section.card.stack.narrow",
    h("div.row.spread", heading("h2", title(job), "A job goes on if you leave this page."), mark),
    bar,
    notes,
    h("div.row", cancel, h("a.button", { href: modelLink(model.name, "fit") }, "Back to fits")),
  );
}

export async function recentJobs({ api, model, signal }) {
  const card = h("section.card.stack.records");
  const columns = [
    drawnColumn("Job", (job) =>
      h("a.wrapped", { href: modelLink(model.name, ["fit", job.id]) }, title(job)),
    ),
    drawnColumn("Status", (job) => [status(job), " ", promotion(job)]),
    drawnColumn(
      "Result",
      ({ result }) =>
        result?.version &&
        h(
          "a",
          { href: modelLink(model.name, [], { version: result.version }) },
          versionLabel(result.version),
        ),
    ),
    drawnColumn("Asked for", (job) => moment(job.created_at)),
  ];
  let jobs;

  async function update() {
    jobs = (await api.get("jobs", { model: model.name, limit: RECENT })).items;
    fill(card, h("h2", "Recent jobs"), table("Recent jobs", columns, jobs)).hidden =
      jobs.length === 0;
  }

  await update();
  repeat(signal, LIST_MS, async () => jobs.some(isActive) && update());
  return card;
}
