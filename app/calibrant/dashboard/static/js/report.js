// The saved report: the dashboard's results, drawn from the JSON inside the file.

import { results } from "./results/results.js";
import { heading } from "./ui/blocks.js";
import { fill, h } from "./ui/dom.js";
import { moment } from "./ui/format.js";

const saved = JSON.parse(document.getElementById("results").textContent);
const about = `A Calibrant report on the dataset ${saved.dataset.name}, as of ${moment(saved.made_at)}.`;

fill(
  document.querySelector("main"),
  h("div.stack", heading("h1", saved.model, about), results(saved)),
);
