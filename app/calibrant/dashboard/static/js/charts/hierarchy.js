// Where in the hierarchy the mistakes fall.

import { name } from "../ui/blocks.js";
import { h } from "../ui/dom.js";
import { whole } from "../ui/format.js";
import { drawnColumn, numberColumn, table } from "../ui/table.js";
import { bars, figure } from "./figure.js";

const MOST_GROUPS = 10;

export function hierarchy(sides) {
  if (!sides[0].report.lca) return null;
  const tallies = sides.map(({ report }) => mistakesByGroup(report));
  const nodes = new Map(
    sides.flatMap(({ report }) => report.lca.nodes.map((node) => [node.name, node])),
  );
  const most = (node) => d3.max(tallies, (mistakes) => mistakes(node.name));
  const busy = d3.sort([...nodes.values()].filter(most), (node) => -most(node));
  if (busy.length === 0) return null;

  const share = (mistakes) => (mistakes ?? 0) / most(busy[0]);
  const columns = [
    drawnColumn("Smallest shared group", ({ node, depth }) =>
      h(
        depth ? "span.branch.nested" : "span.branch",
        { style: { marginLeft: `${12 * Math.max(depth - 1, 0)}px` } },
        name(node.name),
      ),
    ),
    drawnColumn("Mistakes", ({ node }) =>
      bars(...sides.map(({ color }, side) => [share(tallies[side](node.name)), color])),
    ),
    ...sides.map(({ brief }, side) =>
      numberColumn(brief, ({ node }) => tallies[side](node.name), whole),
    ),
  ];
  const some = busy.length > MOST_GROUPS ? ` These are the ${MOST_GROUPS} busiest groups.` : "";
  return figure(
    {
      title: "Mistakes on the hierarchy",
      about: `A mistake counts in the smallest group that holds both classes. The nearer the root, the worse it is.${some}`,
      legend: sides,
    },
    table("Mistakes on the hierarchy", columns, outline(busy.slice(0, MOST_GROUPS), nodes), {
      sortable: false,
    }),
  );
}

/** A group's mistakes. A report lists only its busiest groups, so one it leaves out may be unknown. */
function mistakesByGroup({ rows, accuracy, lca }) {
  const listed = new Map(lca.nodes.map((node) => [node.name, node.mistakes]));
  const isWhole = d3.sum(listed.values()) === Math.round(rows * (1 - accuracy));
  return (group) => listed.get(group) ?? (isWhole ? 0 : null);
}

/** Each group under its nearest ancestor that is shown too. */
function outline(shown, nodes) {
  function above({ parent }) {
    const node = nodes.get(parent);
    return !node || shown.includes(node) ? node : above(node);
  }
  const children = d3.group(shown, above);
  const below = (parent, depth) =>
    (children.get(parent) ?? []).flatMap((node) => [{ node, depth }, ...below(node, depth + 1)]);
  return below(undefined, 0);
}
