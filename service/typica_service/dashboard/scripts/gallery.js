// The gallery: the image records that match the filters in the URL, and their export as CSV.

import { ApiError, describeError, getStreamPath, requestApi } from "./api.js";
import { createBackgroundLoader } from "./background-loader.js";
import { getElement, getRefs, requestRefresh, setText } from "./dom.js";
import { saveCsv } from "./downloads.js";
import { buildRecordQuery, renderGalleryFilters } from "./gallery-filters.js";
import { isPointerTarget } from "./lists.js";
import { createRecordTiles } from "./record-tiles.js";
import { openRecord } from "./record-viewer.js";
import { findEnvironment, formatCount, formatNumber } from "./text-format.js";
import { MINUTE, getServerTime } from "./time-format.js";

const PAGE_SIZE = 24;
const MAX_API_PAGE_SIZE = 1000;
const MAX_EXPORT_COUNT = 100_000;
const MIN_RELOAD_INTERVAL_MS = 5000;
const CSV_COLUMNS = [
  "record_id",
  "id",
  "time",
  "batch_id",
  "environment",
  "environment_name",
  "score",
  "flagged",
  "verdict",
  "defect_type",
];

const panel = getRefs(getElement("gallery"));
let displayed; // `{ stream, environments, query }`
let snapshot = {}; // `{ key, imageCount }` of the latest load
let resetCount = 0; // part of the key, so that "Show newer images" loads at once
let page = { images: [], next: null }; // every loaded record, and the cursor after them

const renderTiles = createRecordTiles(panel.tiles, (record) => openRecord(record, displayed));
const requestLoad = createBackgroundLoader(({ data, errorMessage }) => {
  const isFinished = Boolean(data || errorMessage);
  // A reload that ends after the pointer has arrived must not move the tiles. The next poll offers it.
  if (isFinished && isInUse()) return (snapshot.imageCount = null);
  renderPage(data ?? { images: [], next: null });
  const emptyText = data?.images.length === 0 ? "No image matches." : "";
  setText(panel.message, errorMessage ?? emptyText, errorMessage ? "critical" : "neutral");
}, MIN_RELOAD_INTERVAL_MS);

function isInUse() {
  if (page.images.length === 0) return false;
  return (
    page.images.length > PAGE_SIZE ||
    getElement("record-dialog").open ||
    panel.tiles.matches(":has(:focus-visible)") ||
    isPointerTarget(panel.tiles)
  );
}

export function renderGallery(detail, urlState) {
  const { stream, environments } = detail;
  const query = buildRecordQuery(detail, urlState);
  displayed = { stream, environments, query };
  renderGalleryFilters(detail, urlState, query);
  const key = JSON.stringify([stream.uid, stream.options.learn, query, resetCount]);
  if (key !== snapshot.key || !isInUse()) {
    // Records and thumbnails expire or are erased, so they are reloaded each minute even if no image has arrived.
    const version = `${stream.image_count} ${stream.revision} ${Math.floor(getServerTime() / MINUTE)}`;
    if (key !== snapshot.key) snapshot = { key, imageCount: stream.image_count };
    requestLoad(key, version, () => {
      snapshot.imageCount = stream.image_count;
      return requestApi("images", { ...query, limit: PAGE_SIZE });
    });
  }
  panel.showNewer.hidden = !isInUse() || snapshot.imageCount === stream.image_count;
}

function renderPage(newPage) {
  page = newPage;
  renderTiles(page.images, displayed.stream);
  panel.showMore.hidden = page.next === null;
  panel.exportCsv.disabled = page.images.length === 0;
}

/** Returns every record that matches `query`. Throws if there are too many, or if `stream` is replaced meanwhile. */
async function fetchAllRecords(stream, query) {
  const records = [];
  let cursor;
  do {
    const { images, next } = await requestApi("images", { ...query, cursor, limit: MAX_API_PAGE_SIZE });
    records.push(...images);
    cursor = next;
    if (cursor && records.length >= MAX_EXPORT_COUNT)
      throw new ApiError(413, `more than ${formatNumber(MAX_EXPORT_COUNT)} images match, so narrow the filters`);
  } while (cursor);
  if ((await requestApi(getStreamPath(stream.stream))).uid !== stream.uid)
    throw new ApiError(410, "the stream was erased");
  return records;
}

panel.showNewer.onclick = () => {
  resetCount += 1;
  requestRefresh();
};
panel.showMore.onclick = async () => {
  const previousPage = page;
  try {
    const { images, next } = await requestApi("images", {
      ...displayed.query,
      cursor: page.next,
      limit: 2 * PAGE_SIZE,
    });
    if (page === previousPage) renderPage({ images: [...page.images, ...images], next });
  } catch (error) {
    if (page === previousPage) setText(panel.message, describeError(error), "critical");
  }
};
panel.exportCsv.onclick = async () => {
  const [{ stream, environments, query }, { key }] = [displayed, snapshot];
  const showStatus = (text, tone) => key === snapshot.key && setText(panel.message, text, tone);
  showStatus("Exporting…", "neutral");
  try {
    const rows = (await fetchAllRecords(stream, query)).map((record) => ({
      ...record,
      environment_name: findEnvironment(environments, record.environment)?.name,
    }));
    saveCsv(CSV_COLUMNS, rows, `${stream.stream}-images.csv`);
    showStatus(`Exported ${formatCount(rows.length, "image")}.`, "success");
  } catch (error) {
    showStatus(`Not exported: ${describeError(error)}`, "critical");
  }
};
