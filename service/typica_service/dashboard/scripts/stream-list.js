// The list of all streams, most severe first, with condition filters and a search.

import { renderAlerts } from "./alerts.js";
import { cloneTemplate, getElement, getRefs, setText, updateAttribute } from "./dom.js";
import { hasPictures, setImageSource } from "./images.js";
import { createKeyedList, createRovingTabIndex, isPointerTarget } from "./lists.js";
import { getConditions, renderBadges } from "./stream-conditions.js";
import { formatNumber, formatTitle } from "./text-format.js";
import { MINUTE, formatRelativeTime, getServerTime, parseTime } from "./time-format.js";
import { buildLink } from "./url-state.js";

const ERASED = { label: "erased", tone: "neutral" }; // shown on a frozen row whose stream no longer exists

const naturalCollator = new Intl.Collator(undefined, { numeric: true });
const panel = getRefs(getElement("stream-nav"));
const list = getElement("streams");
const updateTabIndex = createRovingTabIndex(list);
let context; // the arguments of the latest `renderStreamList`
let displayedItems = [];
let conditionFilter = null; // the label of the only condition that is listed

/** `selectedName` is the stream name in the URL, if any. */
export function renderStreamList(streams, selectedName, isConnected) {
  const isSelectionChanged = selectedName !== context?.selectedName;
  const isSameLayout = context && Boolean(selectedName) === Boolean(context.selectedName);
  context = { streams, selectedName, isConnected };
  const isAlertTarget = !selectedName && isPointerTarget(getElement("alerts"));
  updateList(isSameLayout && (isAlertTarget || isPointerTarget(list)));
  if (isSelectionChanged) scrollListTo(list.querySelector("[aria-current=true]"));
}

/** If `isFrozen`, the rows keep their order and visibility, and only their content is updated. */
function updateList(isFrozen = false) {
  const { streams, selectedName, isConnected } = context;
  const items = streams.map((stream) => ({
    stream,
    conditions: getConditions(stream, isConnected),
    rank: getConditions(stream)[0].rank,
    caption: formatCaption(stream, isConnected),
  }));
  items.sort((a, b) => a.rank - b.rank || naturalCollator.compare(a.stream.stream, b.stream.stream));

  const conditionCounts = countConditions(items);
  if (!conditionCounts.some(({ label }) => label === conditionFilter)) conditionFilter = null;
  renderConditionCounts(conditionCounts);
  const searchTerms = normalizeText(panel.search.value).split(/\s+/);
  for (const item of items) item.isVisible = matchesFilters(item, searchTerms);

  displayedItems = isFrozen ? keepRowPositions(items) : items;
  renderRows(displayedItems, context);
  updateTabIndex();
  const hasOutdatedAlerts = !selectedName && renderAlerts(streams, { isOverview: true, isFrozen, isConnected });
  panel.refreshList.hidden = !hasOutdatedAlerts && getLayoutKey(displayedItems) === getLayoutKey(items);
  panel.emptyMessage.hidden = displayedItems.some((item) => item.isVisible);
  setText(panel.total, formatNumber(streams.length));

  const problemCount = items.filter(({ conditions }) => ["critical", "warning"].includes(conditions[0].tone)).length;
  const problemText = problemCount ? `${formatNumber(problemCount)} need${problemCount > 1 ? "" : "s"} attention` : "";
  setText(getElement("attention-count"), problemText);
  if (!selectedName) document.title = [isConnected ? problemText : "No answer", "Typica"].filter(Boolean).join(" · ");
}

/** Returns `items` in the order of the visible rows. Rows of erased streams stay, and other streams go last. */
function keepRowPositions(items) {
  const remainingItems = new Map(items.map((item) => [item.stream.uid, item]));
  const visibleItems = displayedItems
    .filter((item) => item.isVisible)
    .map((previous) => {
      const current = remainingItems.get(previous.stream.uid) ?? { ...previous, conditions: [ERASED] };
      remainingItems.delete(previous.stream.uid);
      return { ...current, isVisible: true };
    });
  return [...visibleItems, ...remainingItems.values()];
}

const getLayoutKey = (items) => items.flatMap(({ stream, isVisible }) => (isVisible ? [stream.uid] : [])).join();
const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Every search term must occur in the row's text, badges included, or in the stream's `reason`. */
function matchesFilters({ stream, conditions, caption }, searchTerms) {
  const labels = conditions.map(({ label }) => label);
  if (conditionFilter && !labels.includes(conditionFilter)) return false;
  const text = normalizeText([stream.stream, ...labels, caption, stream.reason].join(" "));
  return searchTerms.every((term) => text.includes(term));
}

function countConditions(items) {
  const groups = Map.groupBy(
    items.flatMap((item) => item.conditions).sort((a, b) => a.rank - b.rank),
    ({ label }) => label,
  );
  return [...groups.values()].map((conditions) => ({ ...conditions[0], count: conditions.length }));
}

/** Scrolls only the list to `link`; `scrollIntoView` would scroll the page too. */
function scrollListTo(link) {
  if (!link) return;
  const [linkRect, listRect] = [link, list].map((node) => node.getBoundingClientRect());
  if (linkRect.top < listRect.top || linkRect.bottom > listRect.bottom)
    list.scrollTop += linkRect.top - listRect.top - listRect.height / 2;
}

const renderConditionCounts = createKeyedList(
  panel.counts,
  ({ label }) => label,
  () => cloneTemplate("count-chip"),
  (chip, { label, tone, count }) => {
    setText(chip.root, `${formatNumber(count)} ${label}`, tone);
    updateAttribute(chip.root, "aria-pressed", label === conditionFilter);
    chip.root.onclick = () => {
      conditionFilter = label === conditionFilter ? null : label;
      updateList();
    };
  },
);

const renderRows = createKeyedList(list, ({ stream }) => stream.uid, createRow, updateRow);

function createRow({ stream }) {
  const row = cloneTemplate("stream-row");
  row.link.href = buildLink({ stream: stream.stream });
  setText(row.name, stream.stream);
  return row;
}

function updateRow(row, { stream, conditions, caption, isVisible }, { selectedName }) {
  const isErased = conditions[0] === ERASED;
  row.root.hidden = !isVisible;
  updateAttribute(row.link, "aria-current", stream.stream === selectedName && !isErased);
  updateAttribute(row.link, "data-tone", conditions[0].tone);
  renderBadges(row.conditions, conditions);
  setText(row.environment, caption);
  if (selectedName) return; // the sidebar has no thumbnails
  const hasFrame = !isErased && stream.last_seen && hasPictures(stream);
  setImageSource(row.imageBox, stream, hasFrame && "frame", { version: Math.floor(getServerTime() / MINUTE) });
}

function formatCaption(stream, isConnected) {
  if (stream.environment === null) return "No images yet";
  const isOutdated = stream.last_seen && (!isConnected || stream.health === "stale");
  const detail = isOutdated
    ? `last image ${formatRelativeTime(parseTime(stream.last_seen))}`
    : (stream.state === "atypical" || stream.status !== "normal") && stream.reason;
  return [stream.name || formatTitle(stream.environment), detail].filter(Boolean).join(" · ");
}

panel.refreshList.onclick = panel.search.oninput = () => updateList();
panel.search.onkeydown = (event) => {
  if (event.key === "Enter") list.querySelector("li:not([hidden]) > a")?.click();
};
