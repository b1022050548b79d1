// The events in the chart's time range, newest first. The event whose id is in the URL is expanded.

import { requestApi } from "./api.js";
import {
  cloneTemplate,
  getElement,
  getRefs,
  onButtonClick,
  requestRefresh,
  setPressedButton,
  setText,
  updateAttribute,
} from "./dom.js";
import { hasPictures, setImageSource } from "./images.js";
import { createFreezableList, createKeyedList, createRovingTabIndex } from "./lists.js";
import { patchEnvironment } from "./mutations.js";
import { STATUS_TONES, findEnvironment, findTitle, formatReason, formatScore } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";
import { serializeTimeRange } from "./time-range.js";
import { buildLink, buildUpdatedLink, parseChoice, pushUrlState } from "./url-state.js";

const PAGE_SIZE = 20;
const MAX_API_PAGE_SIZE = 1000;
const TYPES_BY_FILTER = {
  all: null,
  new: "opened,atypical,burst",
  returns: "returned",
  feed: "frozen,blank,stale,recovered",
  objects: "object",
  reviews: "reviewed,merged",
};
const TONES_BY_TYPE = {
  atypical: "warning",
  burst: "critical",
  object: "warning",
  recovered: "success",
  frozen: "critical",
  blank: "critical",
  stale: "critical",
  training_failed: "critical",
};

const panel = getRefs(getElement("events-panel"));
const list = getElement("events");
const updateTabIndex = createRovingTabIndex(list);
let pagination = { scope: null, count: PAGE_SIZE };
let lastSelectedKey;

/** A change of environment takes the tone of its target's status; other events have a tone by type. */
export function getEventTone({ type, environment }, environments) {
  const status = findEnvironment(environments, environment)?.status;
  if (type === "returned" || (type === "opened" && status !== "normal")) return STATUS_TONES[status] ?? "neutral";
  return TONES_BY_TYPE[type] ?? "neutral";
}

/** Returns undefined if `id`, a string from the URL, is invalid or unknown. */
export async function fetchEvent(stream, id) {
  if (!/^[1-9]\d{0,14}$/.test(id)) return undefined;
  const { events } = await requestApi("events", { stream: stream.stream, after: id - 1, limit: 1 });
  return events.find((event) => `${event.id}` === id);
}

/** Returns the latest events in `timeRange` that match the filter in `urlState`, and whether older ones exist. */
export async function fetchEvents(stream, { preset, start, end }, urlState) {
  const filter = parseChoice(TYPES_BY_FILTER, urlState.events, "all");
  const scope = JSON.stringify([stream.uid, preset ?? [start, end], filter]);
  if (scope !== pagination.scope) pagination = { scope, count: PAGE_SIZE };
  const query = { stream: stream.stream, start, end, type: TYPES_BY_FILTER[filter], order: "newest" };
  const items = [];
  let before;
  do {
    const limit = Math.min(MAX_API_PAGE_SIZE, pagination.count - items.length);
    const page = await requestApi("events", { ...query, before, limit });
    items.push(...page.events);
    before = page.next;
  } while (before && items.length < pagination.count);
  return { items, hasOlder: before !== null, filter, scope };
}

export function renderEvents({ stream, environments, events, event, timeRange }, urlState) {
  const { items, hasOlder, filter, scope } = events;
  setPressedButton(panel.filters, filter);
  panel.objectFilter.hidden = stream.options.zones.length === 0 && filter !== "objects";
  renderRows(event ? [...items, event] : items, { stream, environments, timeRange, scope, selectedId: event?.id });
  updateTabIndex();
  panel.notFound.hidden = !urlState.event || event !== undefined;
  panel.emptyMessage.hidden = list.children.length > 0;
  panel.widenRange.hidden = timeRange.preset === "90d";
  panel.widenRange.href = buildUpdatedLink(serializeTimeRange({ preset: "90d" }));
  panel.showOlder.hidden = !hasOlder;

  const selectedKey = event && `${event.id} ${stream.uid}`;
  if (selectedKey && selectedKey !== lastSelectedKey) scrollToRow(list.querySelector(".open"));
  lastSelectedKey = selectedKey;
}

/** Makes `row` visible. If it was selected from outside the list, it is scrolled to the top, next to the chart. */
function scrollToRow(row) {
  if (!row) return;
  if (!row.contains(document.activeElement)) list.scrollTop = row.offsetTop;
  row.scrollIntoView({ block: "nearest" });
}

const renderRows = createFreezableList(
  list,
  panel.showNewer,
  createKeyedList(list, ({ id }, { stream }) => `${id} ${stream.uid}`, createRow, updateRow),
);

function createRow(event) {
  const row = cloneTemplate("event-row");
  setText(row.reason, formatReason(event));
  row.time.dateTime = event.began;
  row.topImages.hidden = event.top_images.length === 0;
  for (const { id, batch_id: batchId, index, score } of event.top_images) {
    const item = row.images.appendChild(document.createElement("li"));
    item.textContent = `${id || `batch ${batchId}, image ${index}`} scores ${formatScore(score)}`;
  }
  return row;
}

function updateRow(row, event, { stream, environments, timeRange, selectedId }) {
  const isOpen = event.id === selectedId;
  const environment = findEnvironment(environments, event.environment);
  const [beganAt, reportedAt] = [event.began, event.time].map(parseTime);
  const entersFault = environment?.status === "fault" && ["opened", "returned"].includes(event.type);
  const title = event.environment === null ? "" : findTitle(environments, event.environment);
  setText(row.type, event.type === "training_failed" ? "training" : event.type, getEventTone(event, environments));
  setText(row.environment, title + (entersFault ? " (fault)" : ""));
  setText(row.time, formatDateTime(beganAt));
  const link = buildUpdatedLink({ ...serializeTimeRange(timeRange), event: isOpen ? null : event.id });
  updateAttribute(row.link, "href", link);
  updateAttribute(row.link, "aria-current", isOpen);
  row.root.classList.toggle("open", isOpen);
  row.imageBox.hidden = !event.picture || !hasPictures(stream);
  setImageSource(row.imageBox, stream, !row.imageBox.hidden && `events/${event.id}/picture`);

  row.details.hidden = !isOpen;
  if (!isOpen) return;
  const [beganText, reportedText] = [beganAt, reportedAt].map((time) => formatDateTime(time, "long"));
  setText(row.timing, reportedAt - beganAt < 1 ? `At ${beganText}.` : `Began ${beganText}, reported ${reportedText}.`);
  row.zoom.href = buildLink({ stream: stream.stream, event: event.id });
  row.zoom.onclick = () => getElement("timeline").scrollIntoView({ block: "nearest" });
  row.review.hidden = event.type === "object" || environment?.status !== "unreviewed" || environment.merged_into !== null;
  setText(row.approve, stream.options.inspect ? "Approve the product" : "It is normal");
  onButtonClick(row.review, (status) => patchEnvironment(stream, event.environment, { status }));
}

onButtonClick(panel.filters, (filter) => pushUrlState({ events: filter === "all" ? null : filter }));
panel.showOlder.onclick = () => {
  pagination.count += 2 * PAGE_SIZE;
  requestRefresh();
};
