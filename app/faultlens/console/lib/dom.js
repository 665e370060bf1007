// Building elements. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";

function build(create, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  const properties = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value == null || (value === false && !name.startsWith("aria-"))) continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "class") classes.push(value);
    else if (name === "key") node.dataset.key = value;
    // The Content-Security-Policy forbids the style attribute, but not the object.
    else if (name === "style") Object.entries(value).forEach((entry) => node.style.setProperty(...entry));
    else node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const child of nodes(content)) node.append(child);
  return node;
}

/** Nested lists as flat nodes, without the `false` and `null` that conditions leave behind. */
export const nodes = (content) =>
  content
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** h("a.button", {href}, "Text"): the properties are optional. */
export const h = (selector, ...content) => build((tag) => document.createElement(tag), selector, content);

export const svg = (selector, ...content) => build((tag) => document.createElementNS(SVG, tag), selector, content);

export const fill = (parent, ...content) => parent.replaceChildren(...nodes(content));

let ids = 0;
export const newId = () => `id-${ids++}`;
