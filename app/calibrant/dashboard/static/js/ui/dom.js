// Building elements. Strings only ever become text nodes, so no user's text can become markup.

/**
 * `h("a.button", { href, onclick }, "Open")`. The attributes are optional. Children may be
 * nested in arrays, and those that are null, false or empty are left out.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export const present = (items) =>
  items.flat(Infinity).filter((item) => item != null && item !== false && item !== "");
