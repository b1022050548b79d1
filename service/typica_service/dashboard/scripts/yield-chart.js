// Under `inspect`, a bar for each interval of the timeline's range. A click lists that interval's parts in the gallery.

import { requestApi } from "./api.js";
import { createBackgroundLoader } from "./background-loader.js";
import { cloneTemplate, getElement, getRefs, setText } from "./dom.js";
import { getEmptyFilters } from "./gallery-filters.js";
import { createKeyedList } from "./lists.js";
import { formatNumber } from "./text-format.js";
import { DAY, HOUR, MINUTE, formatDateTime, formatIsoTime, formatTimeRange, parseTime } from "./time-format.js";
import { pushUrlState } from "./url-state.js";

const INTERVALS_SECONDS = [10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, DAY, 7 * DAY];
const MAX_BAR_COUNT = 48;
const MIN_RELOAD_INTERVAL_MS = 5000;
const COUNT_FIELDS = ["image_count", "passed_count", "failed_count"];

const root = getElement("yield");
const panel = getRefs(root);
const requestLoad = createBackgroundLoader(renderBuckets, MIN_RELOAD_INTERVAL_MS);

export function renderYieldChart({ stream, timeRange, chartData }) {
  root.hidden = !stream.options.inspect;
  if (root.hidden) return;
  const key = JSON.stringify([stream.uid, timeRange.preset ?? [timeRange.start, timeRange.end]]);
  // The axis of a preset starts at the first chart point, which may be later than the first part.
  const start = timeRange.preset ? Math.max(timeRange.start, chartData.axis[0] - MINUTE) : timeRange.start;
  const end = timeRange.end ?? timeRange.latestTime + 1;
  requestLoad(key, stream.image_count, () => fetchBuckets(stream, start, end));
}

/** Returns buckets from `start` to `end`, widened to multiples of their interval in the browser's time zone. */
async function fetchBuckets(stream, start, end) {
  const minInterval = (end - start) / MAX_BAR_COUNT;
  const interval = INTERVALS_SECONDS.find((seconds) => seconds >= minInterval) ?? DAY * Math.ceil(minInterval / DAY);
  const localStart = start - MINUTE * new Date(1000 * start).getTimezoneOffset();
  const alignedStart = Math.max(0, Math.round(start - (localStart % Math.min(interval, DAY))));
  const alignedEnd = alignedStart + interval * Math.ceil((end - alignedStart) / interval);
  const query = { stream: stream.stream, start: alignedStart, end: alignedEnd, interval };
  const { buckets } = await requestApi("statistics", query);
  return buckets.map((bucket) => ({
    ...bucket,
    start: parseTime(bucket.start),
    end: parseTime(bucket.start) + interval,
  }));
}

/** The percentage is rounded down, so that 100% means that no part failed. */
function formatCounts({ image_count: imageCount, passed_count: passedCount, failed_count: failedCount }) {
  const judgedCount = passedCount + failedCount;
  const yieldText = judgedCount ? `${Math.floor((1000 * passedCount) / judgedCount) / 10}%` : "no yield";
  const unjudgedText = imageCount > judgedCount ? `, ${formatNumber(imageCount - judgedCount)} not judged` : "";
  return `${yieldText}: ${formatNumber(passedCount)} passed, ${formatNumber(failedCount)} failed${unjudgedText}`;
}

function renderBuckets({ data: buckets = [], errorMessage }) {
  const sumField = (field) => buckets.reduce((sum, bucket) => sum + bucket[field], 0);
  const totals = Object.fromEntries(COUNT_FIELDS.map((field) => [field, sumField(field)]));
  setText(panel.total, errorMessage ?? (buckets.length ? formatCounts(totals) : ""));
  setText(panel.start, buckets.length ? formatDateTime(buckets[0].start) : "");
  setText(panel.end, buckets.length ? formatDateTime(buckets.at(-1).end) : "");
  if (buckets.length === 0) setText(panel.barLabel, "");
  renderBars(buckets);
}

const renderBars = createKeyedList(
  panel.bars,
  ({ start }) => start,
  () => cloneTemplate("yield-bar"),
  (bar, bucket) => {
    const label = `${formatTimeRange(bucket.start, bucket.end)}, ${formatCounts(bucket)}`;
    bar.root.ariaLabel = label;
    bar.root.disabled = bucket.image_count === 0;
    for (const [segment, count] of [
      [bar.failed, bucket.failed_count],
      [bar.passed, bucket.passed_count],
    ]) {
      segment.hidden = count === 0;
      segment.style.flexGrow = count;
    }
    bar.root.onpointerenter = bar.root.onfocus = () => setText(panel.barLabel, label);
    bar.root.onclick = () => {
      const [since, until] = [bucket.start, bucket.end].map(formatIsoTime);
      pushUrlState({ ...getEmptyFilters(), since, until, order: "score" });
      getElement("gallery").scrollIntoView();
    };
  },
);
