// Fetches and renders every panel of the stream in the URL. Panels key their state by the stream's `uid`.

import { getStreamPath, requestApi } from "./api.js";
import { fetchChartData } from "./chart-data.js";
import { renderChart } from "./chart.js";
import { closeDialogs, getElement, setText } from "./dom.js";
import { renderDrift } from "./drift.js";
import { renderEnvironments } from "./environments.js";
import { fetchEvent, fetchEvents, renderEvents } from "./events.js";
import { fetchFeedback, renderFeedback } from "./feedback.js";
import { fetchFlaggedParts, renderFlaggedParts } from "./flagged-parts.js";
import { renderGallery } from "./gallery.js";
import { setImageCheckStream } from "./image-check.js";
import { renderLatestFrame } from "./latest-frame.js";
import { setDisplayedStream } from "./mutations.js";
import { fetchObjects, renderObjects } from "./objects.js";
import { renderProductImport } from "./product-transfer.js";
import { renderSummary } from "./summary.js";
import { renderThreshold } from "./threshold.js";
import { getRangeAroundEvent, parseTimeRange, renderTimeRange, serializeTimeRange } from "./time-range.js";
import { renderYieldChart } from "./yield-chart.js";

const MISSING_STREAM_STATUSES = [403, 404, 422]; // the name is hidden from this key, unknown or invalid

let lastStream; // the stream most recently rendered

/** Returns null if the stream does not exist. `urlChanges` are the URL fields that the result implies. */
export async function fetchDetail(urlState) {
  try {
    // The summary is read first. If the stream is replaced after that, the result has the erased stream's `uid`, so
    // the server refuses mutations based on it. In the other order, old data could get the new stream's `uid`.
    return await fetchPanelData(await requestApi(getStreamPath(urlState.stream)), urlState);
  } catch (error) {
    if (MISSING_STREAM_STATUSES.includes(error.status)) return null;
    throw error;
  }
}

async function fetchPanelData(stream, urlState) {
  const isReplaced = stream.stream === lastStream?.stream && stream.uid !== lastStream.uid;
  const [{ environments }, event] = await Promise.all([
    requestApi("environments", { stream: stream.stream }),
    isReplaced ? undefined : fetchEvent(stream, urlState.event), // that id belongs to the erased stream
  ]);
  const urlChanges = isReplaced ? { event: null } : {};
  if (event && !urlState.range && !urlState.from)
    Object.assign(urlChanges, serializeTimeRange(getRangeAroundEvent(event, stream, environments)));
  const timeRange = parseTimeRange({ ...urlState, ...urlChanges }, stream);
  const [chartData, events, flaggedParts, feedback, objects] = await Promise.all([
    fetchChartData(stream, environments, timeRange),
    fetchEvents(stream, timeRange, urlState),
    fetchFlaggedParts(stream),
    fetchFeedback(stream),
    fetchObjects(stream),
  ]);
  return { stream, environments, event, urlChanges, timeRange, chartData, events, flaggedParts, feedback, objects };
}

export function renderDetail(detail, urlState) {
  if (detail?.stream.uid !== lastStream?.uid) closeDialogs(getElement("detail"));
  getElement("detail").hidden = !detail;
  getElement("detail").inert = false;
  getElement("missing").hidden = Boolean(detail) || !urlState.stream;
  setDisplayedStream(detail?.stream.uid);
  renderLatestFrame(detail?.stream);
  setImageCheckStream(detail?.stream, detail?.environments);
  if (!detail) {
    setText(getElement("missing-name"), urlState.stream ?? "");
    if (urlState.stream) document.title = `${urlState.stream}: not found · Typica`;
    return;
  }
  lastStream = detail.stream;
  renderSummary(detail.stream, true);
  renderThreshold(detail.stream);
  renderFlaggedParts(detail);
  renderFeedback(detail);
  renderObjects(detail);
  renderProductImport(detail.stream);
  renderTimeRange(detail.timeRange, detail.chartData.axis);
  renderChart(detail, urlState);
  renderEnvironments(detail);
  renderDrift(detail);
  renderYieldChart(detail);
  renderEvents(detail, urlState); // after every panel above it, since it may scroll the page
  renderGallery(detail, urlState);
}

/** Renders the last `detail` during an outage: its condition becomes `unknown`, and relative times keep advancing. */
export function renderDisconnectedDetail(detail) {
  renderSummary(detail.stream, false);
  renderEnvironments(detail);
}
