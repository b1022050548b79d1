// The comparison of a stream's latest images with its enrolled reference, and the clusters of images behind a drift.

import { requestApi } from "./api.js";
import { createBackgroundLoader } from "./background-loader.js";
import { cloneTemplate, getElement, getRefs, requestRefresh, setText } from "./dom.js";
import { saveCsv } from "./downloads.js";
import { createKeyedList } from "./lists.js";
import { createRecordTiles, formatRecordName } from "./record-tiles.js";
import { openRecord } from "./record-viewer.js";
import { formatCount, formatNumber, formatPercent, formatSentence } from "./text-format.js";
import { formatDateTime, getServerTime } from "./time-format.js";

const TILE_COUNT = 6; // for each cluster
const LISTED_ID_COUNT = 6; // for a cluster with no thumbnail
const MAX_API_PAGE_SIZE = 1000;

const root = getElement("drift");
const panel = getRefs(root);
const requestLoad = createBackgroundLoader(renderComparison);
let displayed; // `{ stream, environments }`
let manualRequest = {}; // `{ uid, time }` of the latest click on the button

/** A comparison takes up to a second of the server's time, so it runs once for each `drift` alert, and on a click. */
export function renderDrift({ stream, environments }) {
  displayed = { stream, environments };
  const { inspect, learn, expect } = stream.options;
  root.hidden = inspect || learn === "off" || !environments.some(({ enrolled }) => enrolled);
  const alertId = stream.alerts.find(({ kind }) => kind === "drift")?.id;
  const requestTime = manualRequest.uid === stream.uid ? manualRequest.time : undefined;
  const isRequested = !root.hidden && Boolean(alertId ?? requestTime);
  const key = JSON.stringify([stream.uid, root.hidden, expect, requestTime]);
  requestLoad(key, alertId, () => (isRequested ? fetchComparison(stream) : null));
}

async function fetchComparison({ stream }) {
  const [drift, { images }] = await Promise.all([
    requestApi("drift", { stream }),
    requestApi("images", { stream, thumbnail: true, limit: MAX_API_PAGE_SIZE }),
  ]);
  const recordsById = new Map(images.map((record) => [record.record_id, record]));
  const clusters = drift.clusters.map((cluster, index) => ({
    ...cluster,
    index,
    records: cluster.record_ids.flatMap((recordId) => recordsById.get(recordId) ?? []).slice(0, TILE_COUNT),
  }));
  return { ...drift, clusters, time: getServerTime() };
}

function describeResult(drift) {
  const comparedText = `${formatCount(drift.image_count, "image")} against ${formatNumber(drift.reference_count)} of the reference`;
  const causeText = drift.causes.length ? ` (${drift.causes.join(", ")})` : "";
  const accuracyText =
    drift.estimated_accuracy === null
      ? ""
      : ` Estimated accuracy ${formatPercent(drift.estimated_accuracy)}, on the reference ${formatPercent(drift.reference_accuracy)}.`;
  const verdictText = drift.drifted ? `Drifted${causeText}` : "No drift was found";
  return `${verdictText}: ${comparedText}, p = ${drift.p_value.toPrecision(2)}.${accuracyText}`;
}

function renderComparison({ data: drift, errorMessage }) {
  const pendingText = drift === null ? "Compare the latest images with the enrolled reference." : "Comparing…";
  const tone = errorMessage ? "critical" : !drift ? "neutral" : drift.drifted ? "warning" : "success";
  setText(panel.result, errorMessage ?? (drift ? describeResult(drift) : pendingText), tone);
  setText(panel.time, drift ? `compared at ${formatDateTime(drift.time)}` : "");
  setText(panel.notes, drift?.notes.join(" ") ?? "");
  renderClusters(drift?.clusters ?? []);
}

const renderClusters = createKeyedList(panel.clusters, ({ index }) => index, createClusterRow, updateClusterRow);

function createClusterRow() {
  const row = cloneTemplate("drift-cluster");
  return { ...row, renderTiles: createRecordTiles(row.tiles, (record) => openRecord(record, displayed)) };
}

function updateClusterRow(row, { index, cause, image_count: imageCount, ids, record_ids: recordIds, records }) {
  const { stream } = displayed;
  const members = recordIds.map((recordId, memberIndex) => ({ record_id: recordId, id: ids[memberIndex] }));
  const names = members.slice(0, LISTED_ID_COUNT).map(formatRecordName);
  setText(row.cause, formatSentence(cause));
  setText(row.count, formatCount(imageCount, "image"));
  setText(row.names, records.length ? "" : `No picture is stored. Most typical of it: ${names.join(", ")}`);
  row.renderTiles(records, stream);
  row.exportCsv.onclick = () => saveCsv(["record_id", "id"], members, `${stream.stream}-cluster-${index + 1}.csv`);
}

panel.compare.onclick = () => {
  manualRequest = { uid: displayed.stream.uid, time: Date.now() };
  requestRefresh();
};
