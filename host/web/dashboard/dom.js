// Making and updating elements. Text only ever becomes text nodes and attribute values, and never markup.

export const byId = (id) => document.getElementById(id);

/** `h("td.number", {title}, children)`. An attribute or a child that is null or false is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) setAttribute(element, name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

function setAttribute(element, name, value) {
  // The page's policy forbids the attribute, and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Gives `parent` these children, and keeps those that it has wherever it can, with their focus and selection. */
export function show(parent, children) {
  const old = [...parent.childNodes];
  const wanted = children.filter((child) => child != null && child !== false);
  wanted.forEach((child, at) => (old[at] ? update(old[at], child) : parent.append(child)));
  old.slice(wanted.length).forEach((child) => child.remove());
}

export function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || !old.attributes) return old.replaceWith(fresh);
  old.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
  for (const { name, value } of fresh.attributes) setAttribute(old, name, value);
  show(old, [...fresh.childNodes]);
}

/** A row of buttons of which one is pressed. It gives the function that presses one without a click. */
export function choice(parent, options, choose) {
  const press = (chosen) =>
    show(parent, options.map(([label, value]) => h("button", { "aria-pressed": String(value === chosen) }, label)));
  parent.addEventListener("click", ({ target }) => {
    const option = options[[...parent.children].indexOf(target)];
    if (!option) return;
    press(option[1]);
    choose(option[1]);
  });
  press(options[0][1]);
  return press;
}

export const badge = (state) => h(`span.badge.${state.toLowerCase()}`, {}, state.toLowerCase().replaceAll("_", " "));

export const percent = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;

export const meter = (part, whole, colour = "") =>
  h(`span.meter.${colour}`, { style: `--share: ${percent(part, whole)}` });
