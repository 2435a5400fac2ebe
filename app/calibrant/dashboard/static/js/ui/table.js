// Tables that sort, and that stay quick by showing long lists a part at a time.

import { fill, h } from "./dom.js";
import { whole } from "./format.js";

const AT_ONCE = 100;

/**
 * A column is `{ label, value(row), show(value, row), number }`. One with no `value` has only
 * `show(undefined, row)`, and does not sort.
 */
export function table(label, columns, rows, { sortable = true } = {}) {
  const body = h("tbody");
  const more = h("button.more", { type: "button", onclick: () => draw(shown + 10 * AT_ONCE) });
  const headers = columns.map(header);
  let ordered = rows;
  let shown;

  function header(column) {
    if (!column.label) return h("td");
    const sorts = sortable && column.value && rows.length > 2;
    const title = sorts
      ? h("button", { type: "button", onclick: () => sort(column) }, column.label)
      : column.label;
    return h(column.number ? "th.number" : "th", { scope: "col" }, title);
  }

  function sort(column) {
    const sorted = headers[columns.indexOf(column)];
    const order = sorted.ariaSort === "ascending" ? "descending" : "ascending";
    for (const each of headers) each.ariaSort = each === sorted ? order : null;
    ordered = d3.sort(rows, (a, b) => d3[order](column.value(a), column.value(b)));
    draw(shown);
  }

  function draw(limit) {
    shown = limit;
    fill(
      body,
      ordered.slice(0, shown).map((row) =>
        h(
          "tr",
          columns.map((column) => cell(column, row)),
        ),
      ),
    );
    more.hidden = rows.length <= shown;
    more.textContent = `Show more (${whole(shown)} of ${whole(rows.length)})`;
  }

  draw(AT_ONCE);
  const grid = h("table", h("thead", h("tr", headers)), body);
  return h(
    "div.stack.tight",
    h("div.scroller", { role: "region", "aria-label": label, tabindex: 0 }, grid),
    more,
  );
}

/** Where a narrow screen wraps a row, a number is shown after its `data-label`. */
function cell({ label, value, show = String, number }, row) {
  const attributes = { "data-label": number && typeof label === "string" && label };
  return h(number ? "td.number" : "td", attributes, show(value?.(row), row));
}

export const textColumn = (label, value, show) => ({ label, value, show });
export const numberColumn = (label, value, show) => ({ label, value, show, number: true });
/** Cells that are drawn from the whole row, such as bars or buttons. */
export const drawnColumn = (label, draw) => ({ label, show: (_, row) => draw(row) });
