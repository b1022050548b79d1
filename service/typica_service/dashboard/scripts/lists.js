// List rendering that preserves focus and scroll position, and does not move rows that the user may be aiming at.

import { updateAttribute } from "./dom.js";

const touchScreenQuery = matchMedia("(any-pointer: coarse)");

/** Returns `render(items, context)`, which reuses the row of each key in `list`, and preserves the focus. */
export function createKeyedList(list, getKey, createRow, updateRow) {
  let rows = new Map();
  return (items, context) => {
    const focusedElement = document.activeElement;
    const keys = items.map((item) => getKey(item, context));
    const nextRows = new Map(keys.map((key, index) => [key, rows.get(key) ?? createRow(items[index])]));
    for (const [key, row] of rows) if (!nextRows.has(key)) row.root.remove();
    rows = nextRows;
    let nextSibling = list.firstElementChild;
    items.forEach((item, index) => {
      const row = rows.get(keys[index]);
      if (row.root === nextSibling) nextSibling = nextSibling.nextElementSibling;
      else list.insertBefore(row.root, nextSibling);
      updateRow(row, item, context);
    });
    if (focusedElement !== document.activeElement && list.contains(focusedElement))
      focusedElement.focus({ preventScroll: true });
  };
}

/** Whether a click on `list` may be imminent. A finger has no hover state, so on a touch screen visibility decides. */
export function isPointerTarget(list) {
  if (list.matches(":hover")) return true;
  if (!touchScreenQuery.matches) return false;
  const { top, bottom } = list.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/**
 * Wraps `render` for items sorted by descending `id`. While the user interacts with `list` it is frozen: no row moves
 * or is removed, and newer items are deferred until `showNewerButton` is clicked. A new `context.scope` resets it.
 */
export function createFreezableList(list, showNewerButton, render) {
  let [displayedItems, scope] = [[], null];
  return function updateList(items, context) {
    const isInUse = list.scrollTop > 0 || list.matches(":has(:focus-visible, .open)") || isPointerTarget(list);
    const isFrozen = isInUse && context.scope === scope && displayedItems.length > 0;
    const isDeferred = (item) => isFrozen && Number(item.id) > Number(displayedItems[0].id);
    showNewerButton.hidden = !items.some(isDeferred);
    showNewerButton.onclick = () => {
      scope = null;
      updateList(items, context);
    };
    if (context.scope !== scope) list.scrollTop = 0;
    const mergedItems = [...(isFrozen ? displayedItems : []), ...items.filter((item) => !isDeferred(item))];
    displayedItems = [...new Map(mergedItems.map((item) => [item.id, item])).values()].sort((a, b) => b.id - a.id);
    scope = context.scope;
    render(displayedItems, context);
  };
}

/** Makes the row links of `list` one tab stop, navigated by arrow keys. Returns a function to call after a render. */
export function createRovingTabIndex(list) {
  const getLinks = () => [...list.querySelectorAll(":scope > li:not([hidden]) > a")];
  const updateTabIndex = () => {
    const links = getLinks();
    const tabStop =
      links.find((link) => link === document.activeElement) ??
      links.find((link) => link.ariaCurrent === "true") ??
      links[0];
    for (const link of links) updateAttribute(link, "tabindex", link === tabStop ? 0 : -1);
  };
  list.onkeydown = (event) => {
    const links = getLinks();
    const index = links.indexOf(event.target);
    const nextLink = links[{ ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: links.length - 1 }[event.key]];
    if (index < 0 || !nextLink) return;
    event.preventDefault();
    nextLink.focus();
    updateTabIndex();
  };
  return updateTabIndex;
}
