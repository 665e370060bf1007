// Redrawing in place, so that focus, selection and scroll positions survive a poll.

import { nodes } from "./dom.js";

const HANDLERS = ["onclick", "onchange"];
const keyOf = (node) => node.dataset?.key;

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const { value, checked } = fresh;
  patchChildren(old, [...fresh.childNodes]);
  if (old.localName === "select") old.value = value;
  if (old.type === "checkbox") old.checked = checked;
}

function patchChildren(parent, children) {
  const existing = [...parent.childNodes];
  const keyed = new Map(existing.filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = existing.filter((node) => !keyOf(node)).values();
  const wanted = children.map((fresh) => {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : unkeyed.next().value;
    keyed.delete(keyOf(fresh));
    if (old?.nodeName !== fresh.nodeName) return fresh;
    patch(old, fresh);
    return old;
  });
  const kept = new Set(wanted);
  for (const node of existing) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Make `parent` show `content`. Give list items a `key`; keep charts, tasks and forms outside. */
export function update(parent, ...content) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  patchChildren(parent, nodes(content));
  if (!focused || focused === document.activeElement) return;
  if (!focused.isConnected) parent.tabIndex = -1;
  (focused.isConnected ? focused : parent).focus({ preventScroll: true });
}
