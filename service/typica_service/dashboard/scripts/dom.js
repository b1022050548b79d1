// In-place DOM updates. Text is always set through `textContent`, so markup in a name is never parsed.

export const getElement = (id) => document.getElementById(id);
export const requestRefresh = () => dispatchEvent(new Event("refresh"));

/** Returns the descendants of `root` that have a `data-ref` attribute, keyed by its value. */
export function getRefs(root) {
  return Object.fromEntries([...root.querySelectorAll("[data-ref]")].map((node) => [node.dataset.ref, node]));
}

/** Returns the refs of a new copy of the template `id`, and the copy itself as `root`. */
export function cloneTemplate(id) {
  const root = getElement(id).content.firstElementChild.cloneNode(true);
  return { root, ...getRefs(root) };
}

/** Skips an unchanged `text`, which keeps the selection and avoids a layout and a screen reader announcement. */
export function setText(node, text, tone) {
  if (node.textContent !== text) node.textContent = text;
  if (tone) updateAttribute(node, "data-tone", tone);
}

export function updateAttribute(node, attribute, value) {
  if (node.getAttribute(attribute) !== `${value}`) node.setAttribute(attribute, value);
}

export function setPressedButton(group, value) {
  for (const button of group.children) updateAttribute(button, "aria-pressed", button.value === value);
}

/** Calls `handler` with the `value` of whichever button of `group` is clicked. */
export function onButtonClick(group, handler) {
  for (const button of group.children) button.onclick = () => handler(button.value);
}

/** On a read-only page, the stylesheet hides each element of the class `operator-only`. */
export const setReadOnly = (isEnabled) => document.body.classList.toggle("read-only", isEnabled);
export const isReadOnly = () => document.body.classList.contains("read-only");

export function closeDialogs(root = document) {
  for (const dialog of root.querySelectorAll("dialog[open]")) dialog.close();
}
