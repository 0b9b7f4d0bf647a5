// Draws a description of the page by changing only what differs, so that a refresh keeps focus, typed text and
// selection. Strings only ever become text nodes or attribute values.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** Describes an element. `selector` is a tag and its classes, as in "td.number"; a `key` identifies it in a list. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, ...rest } = props ?? {};
  rest.class = [...classes, rest.class].filter(Boolean).join(" ") || null;
  return { tag, key, props: rest, children };
}

export function render(parent, children) {
  const wanted = identified(children);
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = drawn.get(node)?.id;
    if (wanted.has(id)) kept.set(id, node);
    else node.remove();
  }
  // Moving a node would take its focus, so the old ones went first and the new ones go in between.
  let next = parent.firstChild;
  for (const [id, child] of wanted) {
    const node = kept.get(id) ?? create(parent, child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, child, id);
  }
}

/** An absent child still takes up its place, so that its siblings keep their identity when it appears. */
function identified(children, path = "", found = new Map()) {
  children.forEach((child, index) => {
    const place = `${path}/${index}`;
    if (Array.isArray(child)) identified(child, place, found);
    else if (child?.tag) found.set(`${child.key == null ? place : `${path}#${child.key}`}:${child.tag}`, child);
    else if (child != null && child !== false && child !== "") found.set(place, String(child));
  });
  return found;
}

function create(parent, child) {
  if (!child.tag) return document.createTextNode("");
  return document.createElementNS(child.tag === "svg" ? SVG : parent.namespaceURI, child.tag);
}

function update(node, child, id) {
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, { id, props: child.props });
  if (!child.tag) {
    if (node.data !== child) node.data = child;
    return;
  }
  render(node, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) assign(node, name, child.props[name]);
  }
}

function assign(node, name, value) {
  if (name.startsWith("on")) node[name] = value || null;
  else if (name === "value") node.value = value ?? "";
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

/** A submit handler that gets the form's fields, with text trimmed. */
export function submitting(handle) {
  return (event) => {
    event.preventDefault();
    const fields = [...new FormData(event.currentTarget)].map(([name, value]) => [name, value.trim?.() ?? value]);
    handle(Object.fromEntries(fields));
  };
}
