// The page is built only from nodes and text, never from HTML, so no message can become markup.

/** Create an element from "tag.class.class", attributes (`on...` ones are listeners) and children. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Set the children of `parent` without moving those already at the right index, which would lose their focus. */
export function reconcileChildren(parent, children) {
  const expected = new Set(children);
  for (const child of [...parent.children]) if (!expected.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

const renderedVersions = new WeakMap();

/** Fill `element` with `render()` if `data` has changed, and restore the focus within it. */
export function renderIfChanged(element, data, render) {
  const version = JSON.stringify(data);
  if (renderedVersions.get(element) === version) return element;
  renderedVersions.set(element, version);
  const focused = element.contains(document.activeElement) && document.activeElement;
  element.replaceChildren(...[render()].flat(Infinity).filter(Boolean));
  if (focused) {
    const controls = [...element.querySelectorAll("[data-key]")];
    (controls.find((control) => control.dataset.key === focused.dataset.key) ?? element).focus({ preventScroll: true });
  }
  return element;
}

const ICON_PATHS = {
  channel: "M4 9h16M4 15h16M10 3 8 21M16 3l-2 18",
  group: "M6 11h12a1 1 0 0 1 1 1v8a1 1 0 0 1-1 1H6a1 1 0 0 1-1-1v-8a1 1 0 0 1 1-1zM8 11V7a4 4 0 0 1 8 0v4",
  im: "M5 4h14a2 2 0 0 1 2 2v9a2 2 0 0 1-2 2h-9l-5 4v-4a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2z",
  send: "M12 19V5M6 11l6-6 6 6",
  attach: "M12 5v14M5 12h14",
  reply: "M9 5 4 10l5 5M4 10h10a6 6 0 0 1 6 6v3",
};

export function renderIcon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICON_PATHS[name]);
  svg.append(path);
  return svg;
}
