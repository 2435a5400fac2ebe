// The API reference: RapiDoc, with the dashboard's theme and key.

import { send, SERVER, storedKey } from "./api.js";
import { signIn } from "./sign-in.js";
import { failure } from "./ui/blocks.js";
import { fill, h } from "./ui/dom.js";

/** The topics that a newcomer meets first. The others follow. */
const FIRST = ["models", "datasets", "fits", "jobs", "versions", "predict", "reports"];

const INTRODUCTION = `Make a deployed classifier better without retraining it.

1. Register a **model**: a name, and its classes in the order of its outputs.
2. Upload a **dataset** of its outputs on labelled rows that it was not trained on.
3. Ask for a **fit**. Its **job** ends in a new **version**.
4. Read the version's **report**, make it live, and **predict**.

Each route has an example on a model called \`pets\`, and can be tried from here, on this server.
An error is an RFC 9457 problem, whose \`detail\` gives the cause and the remedy. The document
behind this page is at \`/openapi.json\`.`;

const viewer = h("rapi-doc", {
  theme: "cobalt",
  "color-scheme": "auto",
  "render-style": "focused",
  "schema-style": "table",
  "sort-endpoints-by": "none",
  "nav-item-overflow": "wrap",
  "show-header": "false",
  "show-method-in-nav-bar": "as-colored-text",
  "allow-server-selection": "false",
  "allow-advanced-search": "false",
});

/** RapiDoc fills a request from a media type's `examples` only, and else invents placeholders. */
function withExamples({ paths, components }) {
  for (const operation of Object.values(paths).flatMap(Object.values)) {
    const json = operation.requestBody?.content["application/json"];
    const schema = json?.schema.anyOf?.[0] ?? json?.schema;
    const named = components.schemas[schema?.$ref?.split("/").at(-1)];
    const value = json?.example ?? (json?.schema.examples ?? named?.examples)?.[0];
    if (!value) continue;
    json.examples = { example: { value } };
    delete json.example;
  }
  return paths;
}

const main = document.body.appendChild(h("main"));
try {
  await signIn(main);
  const api = await send("GET", "openapi.json");
  main.replaceWith(viewer);
  await viewer.loadSpec({
    ...api,
    info: { ...api.info, description: INTRODUCTION },
    paths: Object.fromEntries(
      Object.entries(withExamples(api)).sort(([a], [b]) => (a < b ? -1 : 1)),
    ),
    tags: FIRST.map((name) => ({ name })),
    servers: [{ url: SERVER }],
  });
  if (storedKey.get()) viewer.setApiKey("key", storedKey.get());
} catch (error) {
  document.body.append(fill(main, failure(error)));
}
