// The time range of the chart and the event list, and the controls that change it.

import { getElement, getRefs, onButtonClick, setPressedButton, setText } from "./dom.js";
import { clamp } from "./gestures.js";
import { isArchive } from "./summary.js";
import {
  DAY,
  HOUR,
  MINUTE,
  formatInputValue,
  formatIsoTime,
  formatTimeRange,
  formatTimeZone,
  getServerTime,
  parseTime,
} from "./time-format.js";
import { parseChoice, pushUrlState } from "./url-state.js";

const PRESET_SECONDS = { "1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY };
const MAX_TIME = parseTime("9999-01-01");
const CONTEXT_IMAGE_COUNT = 50; // shown on each side of an event
// The offsets of the start and the end, as fractions of the range's duration.
const PAN_ZOOM_OFFSETS = { earlier: [-0.5, -0.5], later: [0.5, 0.5], in: [0.25, -0.25], out: [-0.5, 0.5] };

const controls = getRefs(getElement("range"));
let axis;

const getLatestTime = (stream) => (stream.last_captured ? parseTime(stream.last_captured) : getServerTime());

/**
 * Returns `{ start, end, latestTime }` if `urlState` has valid times, and otherwise `{ preset, start, latestTime }`.
 * A preset counts back from the latest image, however old that is, and has no end, so that it includes new images.
 */
export function parseTimeRange(urlState, stream) {
  const latestTime = getLatestTime(stream);
  const [start, end] = [urlState.from, urlState.to].map(parseTime);
  if (0 <= start && start < end && end <= MAX_TIME) return { start, end, latestTime };
  const preset = parseChoice(PRESET_SECONDS, urlState.range, isArchive(stream) ? "90d" : "24h");
  return { preset, start: Math.max(latestTime - PRESET_SECONDS[preset], 0), latestTime };
}

/** Returns a range around `event` whose margin scales with the stream's mean interval between images. */
export function getRangeAroundEvent(event, stream, environments) {
  const firstTime = Math.min(...environments.map((environment) => parseTime(environment.first_seen)));
  const meanInterval = (getLatestTime(stream) - firstTime) / (stream.image_count || 1);
  const [beganAt, reportedAt] = [event.began, event.time].map(parseTime);
  const margin = clamp(CONTEXT_IMAGE_COUNT * meanInterval + reportedAt - beganAt, MINUTE, DAY);
  return { start: beganAt - margin, end: Math.min(reportedAt, beganAt + DAY) + margin };
}

/** Returns a time range as the URL fields `range`, `from` and `to`. */
export function serializeTimeRange({ preset, start, end }) {
  if (preset) return { range: preset, from: null, to: null };
  const from = clamp(Math.floor(start), 0, MAX_TIME - 1);
  return { range: null, from: formatIsoTime(from), to: formatIsoTime(clamp(Math.ceil(end), from + 1, MAX_TIME)) };
}

export function zoomToRange(start, end) {
  pushUrlState(serializeTimeRange(end - start > PRESET_SECONDS["90d"] ? { preset: "90d" } : { start, end }));
}

/** `chartAxis` is the chart's `[start, end]`, which is narrower than `timeRange` if the stream is younger. */
export function renderTimeRange(timeRange, chartAxis) {
  axis = chartAxis;
  setPressedButton(controls.ranges, timeRange.preset);
  setText(controls.dateRange, formatTimeRange(...axis));
  setText(getElement("time-zone"), formatTimeZone(axis[1]));
  controls.later.disabled = axis[1] >= timeRange.latestTime;
}

function setFormOpen(isOpen) {
  controls.form.hidden = !isOpen;
  controls.dateRange.ariaExpanded = isOpen;
  if (isOpen) [controls.from.value, controls.to.value] = axis.map(formatInputValue);
  (isOpen ? controls.from : controls.dateRange).focus();
}

onButtonClick(controls.ranges, (preset) => pushUrlState(serializeTimeRange({ preset })));
onButtonClick(controls.panZoom, (action) => {
  // `axis` is updated at once, so that clicks before the next render accumulate.
  axis = axis.map((time, index) => time + PAN_ZOOM_OFFSETS[action][index] * (axis[1] - axis[0]));
  zoomToRange(...axis);
});
controls.dateRange.onclick = () => setFormOpen(controls.form.hidden);
controls.form.onsubmit = (event) => {
  event.preventDefault();
  const times = [controls.from.value, controls.to.value].map(parseTime);
  pushUrlState(serializeTimeRange({ start: Math.min(...times), end: Math.max(...times) }));
  setFormOpen(false);
};
