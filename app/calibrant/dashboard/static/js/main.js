// Draws the page that the address names. Nothing is kept between pages, so nothing goes stale.

import { client, storedKey } from "./api.js";
import { here, refresh } from "./navigation.js";
import { linePage } from "./pages/line.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { newModelPage } from "./pages/new-model.js";
import { signIn } from "./sign-in.js";
import { empty } from "./ui/blocks.js";
import { button } from "./ui/controls.js";
import { fill, h } from "./ui/dom.js";

const PAGES = new Map(
  Object.entries({ "": modelsPage, new: newModelPage, models: modelPage, line: linePage }),
);

const main = document.querySelector("main");
const forgetKey = document.getElementById("forget-key");
let visit, caller, lastPath;

async function draw() {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const { path, query } = here();
  const [first, ...segments] = path.split("/");
  const focused = document.activeElement.id;
  markSection(first === "line" ? "line" : "models");

  let content;
  try {
    main.inert = false;
    if (!caller) admit(await signIn(main));
    signal.throwIfAborted();
    main.inert = true;
    const context = { api: client(signal), signal, segments, query, canWrite: canWrite() };
    content = await (PAGES.get(first) ?? noPage)(context);
  } catch (error) {
    const next = h(
      "div.row",
      button("button", "Try again", refresh),
      h("a.button", { href: "#/" }, "All models"),
    );
    content = empty("This page cannot be shown", error.message, next);
  }
  if (signal.aborted) return;
  fill(main, content).inert = false;
  settle(path, focused);
}

function noPage() {
  throw new Error("There is no page at this address.");
}

function admit(who) {
  caller = who;
  forgetKey.hidden = !caller.key_needed;
  document.body.classList.toggle("read-only", !canWrite());
}

const canWrite = () => caller.scopes.includes("write");

function dismiss() {
  if (!caller) return;
  caller = null;
  forgetKey.hidden = true;
  storedKey.forget();
  draw();
}

function markSection(section) {
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
}

/** The focus stays on a control that was redrawn, and otherwise moves to the new page's title. */
function settle(path, focused) {
  const title = main.querySelector("h1, h2");
  document.title = `${title.textContent} · Calibrant`;
  title.tabIndex = -1;
  const again = focused && main.querySelector(`#${CSS.escape(focused)}`);
  (again || title).focus({ preventScroll: true });
  if (path !== lastPath) scrollTo(0, 0);
  lastPath = path;
}

addEventListener("hashchange", draw);
addEventListener("refresh", draw);
addEventListener("keyrefused", dismiss);
forgetKey.addEventListener("click", dismiss);
draw();
