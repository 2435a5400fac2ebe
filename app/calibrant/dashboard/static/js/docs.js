// The API reference: RapiDoc, in the dashboard's colours and with its key.

import { send, storedKey } from "./api.js";
import { signIn } from "./sign-in.js";
import { failure } from "./ui/blocks.js";
import { fill, h } from "./ui/dom.js";

const COLOURS = {
  "bg-color": "--surface",
  "text-color": "--text",
  "primary-color": "--accent",
  "nav-bg-color": "--page",
  "nav-text-color": "--muted",
  "nav-hover-bg-color": "--line",
  "nav-hover-text-color": "--text",
  "nav-accent-color": "--accent",
};

const viewer = h("rapi-doc", {
  "render-style": "focused",
  "schema-style": "table",
  "show-header": "false",
  "show-method-in-nav-bar": "as-colored-text",
  "allow-server-selection": "false",
  "show-curl-before-try": "true",
  "font-size": "large",
  "regular-font": "Inter, system-ui, sans-serif",
});

/** RapiDoc computes shades from each colour, so it needs them in hex. */
function paint() {
  const probe = document.body.appendChild(h("i"));
  for (const [attribute, variable] of Object.entries(COLOURS)) {
    probe.style.color = `var(${variable})`;
    const channels = getComputedStyle(probe).color.match(/\d+/g);
    viewer.setAttribute(attribute, `#${channels.map((part) => Number(part).toString(16).padStart(2, "0")).join("")}`);
  }
  probe.remove();
  viewer.setAttribute("theme", document.documentElement.dataset.theme);
}

const main = document.body.appendChild(h("main"));
try {
  await signIn(main);
  const description = await send("GET", "openapi.json");
  paint();
  addEventListener("themechange", paint);
  main.replaceWith(viewer);
  await viewer.loadSpec({ ...description, servers: [{ url: new URL(".", location).href.slice(0, -1) }] });
  if (storedKey.get()) viewer.setApiKey("key", storedKey.get());
} catch (error) {
  document.body.append(fill(main, failure(error)));
}
