// Elements. A string only ever becomes a text node or an attribute's value, never markup.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(2).filter((each) => each || each === 0);

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes a node's children like these, and touches only what differs, so that focus, a selection
 * and a click under way outlast a poll. A node that is kept keeps its first listeners.
 */
export function show(parent, ...children) {
  const wanted = present(children).map((each) => (each instanceof Node ? each : new Text(each)));
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (node instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) {
      show(old, [...node.childNodes]);
    } else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
