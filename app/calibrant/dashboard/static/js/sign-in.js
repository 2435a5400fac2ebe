// Asking for the key, where the server has one.

import { exchange, send, storedKey } from "./api.js";
import { heading } from "./ui/blocks.js";
import { field, form } from "./ui/controls.js";
import { fill, h } from "./ui/dom.js";

/** Null, if the key would be refused. The health check tells that without an error in the console. */
async function whoAmI() {
  const health = await exchange("GET", "healthz");
  return health.getResponseHeader("WWW-Authenticate") ? null : send("GET", "v1/caller");
}

/** The caller, once it is one that may read. Until then `container` shows a prompt. */
export async function signIn(container) {
  const caller = await whoAmI();
  return caller?.scopes.includes("read") ? caller : prompt(container);
}

function prompt(container) {
  storedKey.forget();
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+",
  });
  return new Promise((resolve) => {
    async function tryKey() {
      storedKey.set(input.value.trim());
      const caller = await whoAmI();
      if (caller?.scopes.includes("read")) return resolve(caller);
      storedKey.forget();
      throw new Error(
        caller
          ? "That key may only predict. Use one with the read, write or admin scope."
          : "The server does not know that key. It may be mistyped or revoked.",
      );
    }
    const about = [
      "Use ",
      h("code", "CALIBRANT_API_KEY"),
      ", or a key from ",
      h("code", "calibrant keys create"),
      ".",
    ];
    const content = [
      heading("h1", "This server needs a key", about),
      field("Key", input, "It is kept in this tab only, until you close it."),
    ];
    fill(container, h("div.card.key-prompt", form("Continue", tryKey, content)));
    input.focus();
  });
}
