// Builds and updates the page. Nothing here parses markup, so a user's text can only be text.
const HANDLERS = ["onclick", "onsubmit"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** h("a.button.quiet", { href }, "Open"). The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(
    document.createElement(tag),
    { class: classes.join(" ") || null, ...attributes },
    children,
  );
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A row is never reused for another, or a focused button could come to act on a different item.
function isSameKind(old, fresh) {
  return old.nodeName === fresh.nodeName && old.dataset?.key === fresh.dataset?.key;
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
}

function patchNode(old, fresh) {
  if (old.nodeType === Node.ELEMENT_NODE) {
    patchAttributes(old, fresh);
    patch(old, fresh);
  } else if (old.data !== fresh.data) {
    old.data = fresh.data;
  }
}

/** Gives `parent` the children of `model`, and keeps focus, selections and what is being typed. */
export function patch(parent, model) {
  const left = [...parent.childNodes];
  for (const fresh of [...model.childNodes]) {
    const found = left.findIndex((old) => isSameKind(old, fresh));
    if (found < 0) {
      parent.insertBefore(fresh, left[0] ?? null);
      continue;
    }
    for (const skipped of left.splice(0, found)) skipped.remove();
    patchNode(left.shift(), fresh);
  }
  for (const old of left) old.remove();
}
