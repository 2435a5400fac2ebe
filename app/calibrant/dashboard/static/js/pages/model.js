// A model's title and tabs, around the page of one of them.

import { modelLink, refresh, repeat } from "../navigation.js";
import { notice } from "../ui/blocks.js";
import { button } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { dataTab } from "./data.js";
import { fitTab } from "./fit.js";
import { classCount, liveBadge } from "./models.js";
import { overviewTab } from "./overview.js";
import { shiftTab } from "./shift.js";
import { trafficTab } from "./traffic.js";
import { versionsTab } from "./versions.js";

const TABS = [
  { path: "", label: "Overview", draw: overviewTab },
  { path: "data", label: "Data", draw: dataTab },
  { path: "fit", label: "Fit", draw: fitTab },
  { path: "versions", label: "Versions", draw: versionsTab },
  { path: "shift", label: "Shift", draw: shiftTab, task: "multiclass" },
  { path: "traffic", label: "Traffic", draw: trafficTab },
];

const WATCH_MS = 10_000;

/** A tab gets the `model`'s record, and `own`: the API under that model. */
export async function modelPage(context) {
  const [name, path = ""] = context.segments;
  const tab = TABS.find((each) => each.path === path);
  if (!name || !tab) throw new Error("There is no page at this address.");
  const own = context.api.under("models", name);
  const model = await own.get();
  const tabs = TABS.filter((each) => (each.task ?? model.task) === model.task);
  if (!tabs.includes(tab)) throw new Error("A multi-label model has no estimates without labels.");
  const content = await tab.draw({ ...context, own, model });

  const tabLink = (each) =>
    h(
      "a",
      {
        id: `tab-${each.path}`,
        href: modelLink(name, each.path),
        "aria-current": each === tab && "page",
      },
      each.label,
    );
  return h(
    "div.stack",
    h("div.row", h("h1", name), liveBadge(model), h("span.muted", classCount(model))),
    h("nav.tabs", { "aria-label": "Model" }, tabs.map(tabLink)),
    watch(own, model, context.signal),
    content,
  );
}

/** Says so when another version goes live, without pulling the page from under its reader. */
function watch(own, model, signal) {
  const holder = h("div", { hidden: true, role: "status" });
  repeat(signal, WATCH_MS, async () => {
    if (!holder.hidden || (await own.get("live")).version === model.live_version) return;
    const words = "Another version has gone live since this page was drawn. ";
    fill(holder, notice("caution", words, button("quiet", "Refresh", refresh))).hidden = false;
  });
  return holder;
}
