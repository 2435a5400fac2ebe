// The frame that every chart shares: a title, a legend, a Plot chart, and its numbers as a table.

import { fill, h, present } from "../ui/dom.js";
import { table } from "../ui/table.js";

export const BEFORE = "var(--before)";
export const AFTER = "var(--after)";
export const THIRD = "var(--third)";
export const GRID = { stroke: "var(--line)", strokeOpacity: 1 };
export const GUIDE = { stroke: "var(--line-strong)", strokeDasharray: "4 4" };
export const PERCENT = { tickFormat: "~%" };

const AXIS = { tickSize: 0, tickPadding: 8, labelArrow: "none", ticks: 5 };

/** `options(width)` gives Plot's options. The chart is drawn again whenever its width changes. */
export function chart(description, options) {
  const holder = h("div.chart", { role: "img", "aria-label": description });
  let drawnAt = 0;
  function draw() {
    const width = holder.clientWidth;
    if (width === 0 || width === drawnAt) return;
    drawnAt = width;
    const { x, y, marks, ...rest } = options(width);
    const svg = Plot.plot({
      width,
      height: 280,
      marginTop: 28,
      marginRight: 16,
      marginBottom: 42,
      marginLeft: 44,
      x: { ...AXIS, labelAnchor: "center", ...x },
      y: { ...AXIS, ...y },
      marks: present(marks),
      ...rest,
    });
    svg.querySelector("style").remove(); // results.css has its rules.
    svg.ariaHidden = "true";
    fill(holder, svg);
  }
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(holder);
  return holder;
}

/** The mark of a logarithmic x axis over `values`. Plot's own leaves the fives unlabelled. */
export function logAxis(label, values) {
  const [least, most] = d3.extent(values);
  const steps = most / least > 200 ? [1] : [1, 2, 5];
  const round = d3
    .cross(d3.range(13), steps, (power, step) => step * 10 ** power)
    .filter((tick) => least <= tick && tick <= most);
  return Plot.axisX(round.length > 1 ? round : [least, most], {
    ...AXIS,
    label,
    labelAnchor: "center",
    text: d3.format(".3~s"),
  });
}

export const grid = () => Plot.gridY({ ...GRID, ticks: AXIS.ticks });

/** What to say of the row nearest the pointer. */
export const tip = (rows, options, pointer = Plot.pointer) =>
  Plot.tip(rows, pointer({ lineWidth: 26, ...options }));

/** `legend` has `{ label, color, mark }`. `numbers` are the columns and rows of the same as a table. */
export function figure({ title, about, legend = [], numbers }, ...content) {
  const key = ({ label, color, mark }) =>
    h("span", h("i", { class: mark, style: { color } }), label);
  const keys = present(legend).map(key);
  return h(
    "figure.card.figure",
    h("figcaption.stack.tight", h("h3", title), h("p.small.muted", about)),
    keys.length > 0 && h("div.legend", keys),
    content,
    numbers && asTable(title, ...numbers),
  );
}

function asTable(title, columns, rows) {
  const details = h("details", h("summary", "Show the numbers"));
  details.addEventListener("toggle", () => details.append(table(title, columns, rows)), {
    once: true,
  });
  return details;
}

/** Thin bars for a table's cell, from `[share of the width, colour]` pairs. */
export const bars = (...pairs) =>
  h(
    "div.bars",
    pairs.map(([share, color]) => h("i", { style: { width: `${100 * share}%`, color } })),
  );
