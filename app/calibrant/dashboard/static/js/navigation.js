// Where the user is. The address holds the whole view, so any page can be linked to or reloaded.

import { address } from "./api.js";

export const link = (segments, query) => `#/${address(segments, query)}`;

export const modelLink = (model, path = [], query = {}) => link(["models", model, path], query);

export function here() {
  const [path, search] = location.hash.slice(2).split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** Draw the page again, from new answers of the server. */
export const refresh = () => dispatchEvent(new Event("refresh"));

export function go(href) {
  if (href === location.hash) refresh();
  else location.hash = href;
}

/** Stay on this page, with some of its parameters changed. */
export function amend(changes) {
  const { path, query } = here();
  go(link(path.split("/"), { ...query, ...changes }));
}

/** Call `work` again and again while the page is open and in view. A failure waits for the next turn. */
export function repeat(signal, milliseconds, work) {
  let timer;
  async function turn() {
    if (!document.hidden) await work().catch(() => {});
    if (!signal.aborted) timer = setTimeout(turn, milliseconds);
  }
  if (!signal.aborted) timer = setTimeout(turn, milliseconds);
  signal.addEventListener("abort", () => clearTimeout(timer));
}
