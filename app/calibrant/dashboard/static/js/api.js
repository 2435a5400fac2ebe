// Calls to the public API. Addresses are relative, so the dashboard works behind a path prefix.

import { h, present } from "./ui/dom.js";

export const SERVER = new URL(".", location).href.slice(0, -1);

export const storedKey = {
  get: () => sessionStorage.getItem("key"),
  set: (key) => sessionStorage.setItem("key", key),
  forget: () => sessionStorage.removeItem("key"),
};

/** The server's refusal, in its own words. */
export class Problem extends Error {
  constructor(status, body) {
    super(
      body?.detail ?? (status ? `The server answered ${status}.` : "The server cannot be reached."),
    );
    this.code = body?.code;
  }
}

/** `address(["models", name], { version })`. A list repeats its parameter; an empty one is left out. */
export function address(segments, query = {}) {
  const search = new URLSearchParams(
    Object.entries(query).flatMap(([key, value]) => present([value]).map((each) => [key, each])),
  );
  return present(segments).map(encodeURIComponent).join("/") + (search.size ? `?${search}` : "");
}

/** The finished request. It is an XMLHttpRequest, because `fetch` cannot tell how an upload goes. */
export function exchange(method, url, { body, signal, onprogress, as = "json" } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = as;
    if (storedKey.get()) request.setRequestHeader("Authorization", `Bearer ${storedKey.get()}`);
    if (body?.constructor === Object) {
      request.setRequestHeader("Content-Type", "application/json");
      body = JSON.stringify(body);
    }
    // The status arrives with the headers, in time to read a refusal as JSON.
    request.onreadystatechange = () => {
      if (request.readyState === request.HEADERS_RECEIVED && request.status >= 400)
        request.responseType = "json";
    };
    request.upload.onprogress = (event) => onprogress?.(event.loaded / event.total);
    request.onloadend = () => {
      if (request.status >= 200 && request.status < 300) return resolve(request);
      if (request.status === 401) dispatchEvent(new Event("keyrefused"));
      reject(new Problem(request.status, request.response));
    };
    signal?.addEventListener("abort", () => request.abort(), { once: true });
    request.send(body);
  });
}

export const send = async (...request) => (await exchange(...request)).response;

/**
 * The API under `root`, such as `["models", name]`. Reads end with `signal`, when the user leaves
 * the page; writes always run to their end.
 */
export function client(signal, root = []) {
  const url = (path, query) => address(["v1", root, path], query);
  const get = (path, query) => send("GET", url(path, query), { signal });
  return {
    get,
    under: (...path) => client(signal, [root, path]),
    put: (path, body, query, onprogress) => send("PUT", url(path, query), { body, onprogress }),
    post: (path, body, query, onprogress) => send("POST", url(path, query), { body, onprogress }),
    patch: (path, body) => send("PATCH", url(path), { body }),
    delete: (path) => send("DELETE", url(path)),

    /** Every item of a paged list. */
    async all(path) {
      const items = [];
      for (let after; after !== null;) {
        const page = await get(path, { limit: 1000, after });
        items.push(...page.items);
        after = page.next;
      }
      return items;
    },

    /** A file's bytes. A plain link to it could not carry the key. */
    blob: (path, query) => send("GET", url(path, query), { as: "blob" }),
  };
}

export function saveAs(filename, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A multipart body of files, by field name. */
export function multipart(files) {
  const body = new FormData();
  for (const [field, file] of Object.entries(files)) body.append(field, file);
  return body;
}
