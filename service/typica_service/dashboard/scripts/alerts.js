// The firing alerts of all streams, or of the selected one, with buttons to accept a change and to silence an alert.

import { guardTargetChange } from "./click-guard.js";
import { cloneTemplate, getElement, getRefs, setText, updateAttribute } from "./dom.js";
import { hasPictures, setImageSource } from "./images.js";
import { createKeyedList } from "./lists.js";
import { patchEnvironment } from "./mutations.js";
import { acceptObject } from "./objects.js";
import { openSilenceDialog } from "./silences.js";
import { describeAlert } from "./stream-conditions.js";
import { formatNumber, formatSentence } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";
import { buildLink } from "./url-state.js";

const VIEW_KINDS = ["moved", "blocked", "defocused"]; // resolved by marking the alert's environment `normal`

const root = getElement("alerts");
const panel = getRefs(root);
let displayedItems = [];

const getItemKey = ({ stream, alert }) => `${alert.id} ${stream.uid}`;

/**
 * Renders the alerts of `streams`, most severe first. If `isFrozen`, no row moves or is removed, and new alerts are
 * appended for one stream, and deferred in the overview, where they would move the tiles. Returns whether the rows
 * differ from those of an unfrozen list.
 */
export function renderAlerts(streams, { isOverview, isFrozen, isConnected }) {
  const slot = getElement(isOverview ? "overview-alerts" : "stream-alerts");
  if (root.parentElement !== slot) slot.append(root);
  const items = streams
    .flatMap((stream) => stream.alerts.map((alert) => ({ stream, alert, condition: describeAlert(alert) })))
    .sort((a, b) => a.condition.rank - b.condition.rank || parseTime(b.alert.started) - parseTime(a.alert.started));
  displayedItems = isFrozen ? keepRowPositions(items, streams, isOverview) : items;
  renderRows(displayedItems, { isOverview, isConnected });
  const countText = items.length ? `${formatNumber(items.length)} firing` : "none firing";
  setText(panel.count, isConnected ? countText : "unknown", items[0]?.condition.tone ?? "neutral");
  return displayedItems.map(getItemKey).join() !== items.map(getItemKey).join();
}

function keepRowPositions(items, streams, isOverview) {
  const remainingItems = new Map(items.map((item) => [getItemKey(item), item]));
  const keptItems = displayedItems
    .filter(({ stream }) => isOverview || stream.uid === streams[0]?.uid)
    .map((previous) => {
      const current = remainingItems.get(getItemKey(previous)) ?? { ...previous, isResolved: true };
      remainingItems.delete(getItemKey(previous));
      return current;
    });
  return isOverview ? keptItems : [...keptItems, ...remainingItems.values()];
}

const renderRows = createKeyedList(panel.list, getItemKey, () => cloneTemplate("alert-row"), updateRow);

function updateRow(row, { stream, alert, condition, isResolved }, { isOverview, isConnected }) {
  updateAttribute(row.root, "data-tone", isResolved ? "neutral" : condition.tone);
  setText(row.severity, isResolved ? "ended" : alert.silenced ? "silenced" : alert.severity);
  setText(row.stream, isOverview ? `${stream.stream}: ` : "");
  setText(row.summary, isOverview ? alert.summary : formatSentence(alert.summary));
  setText(row.detail, `Since ${formatDateTime(parseTime(alert.started))}. ${alert.detail}`);
  updateAttribute(row.link, "href", buildLink({ stream: stream.stream, event: alert.event }));
  row.imageBox.hidden = alert.event === null || !hasPictures(stream);
  setImageSource(row.imageBox, stream, !row.imageBox.hidden && `events/${alert.event}/picture`);

  row.actions.disabled = isResolved || !isConnected;
  // Under `expect` a changed view opens no environment that could be accepted.
  const isView = VIEW_KINDS.includes(alert.kind) && alert.environment !== null && stream.options.expect == null;
  const isObject = alert.kind === "object"; // its `event` is that of the latest unresolved object
  row.accept.hidden = !isView && !isObject;
  setText(row.accept, isObject ? "Accept this object" : "Accept this view");
  guardTargetChange(row.accept, `${isObject ? alert.event : alert.environment}`);
  row.accept.onclick = () =>
    isObject ? acceptObject(stream, alert.event) : patchEnvironment(stream, alert.environment, { status: "normal" });
  row.silence.onclick = () => openSilenceDialog(stream.stream, alert.kind);
}
