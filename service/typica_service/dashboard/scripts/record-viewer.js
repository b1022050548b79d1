// The dialog that shows one image record with its regions, and finds similar records.

import { requestApi } from "./api.js";
import { createBackgroundLoader } from "./background-loader.js";
import { getElement, getRefs, setText } from "./dom.js";
import { createRecordTiles, formatRecordName, renderScoreBadge, renderThumbnail } from "./record-tiles.js";
import { findTitle, formatScore } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";

const SIMILAR_COUNT = 12;

const dialog = getElement("record-dialog");
const panel = getRefs(dialog);
let displayed; // `{ stream, environments }`
let openCount = 0; // part of the key of a search, so that each opening discards the previous search

const renderSimilarTiles = createRecordTiles(panel.similar, (record) => openRecord(record, displayed));
const requestSimilar = createBackgroundLoader(({ data, errorMessage }) => {
  renderSimilarTiles(data ?? [], displayed.stream);
  setText(panel.message, errorMessage ?? (data?.length === 0 ? "There is no other image to compare." : ""));
});

export function openRecord(record, { stream, environments }) {
  displayed = { stream, environments };
  const key = ++openCount;
  requestSimilar(key, "closed", () => null);
  setText(panel.name, formatRecordName(record));
  renderScoreBadge(panel.score, record);
  renderThumbnail(panel, record, stream);
  const details = [
    formatDateTime(parseTime(record.time), "long"),
    findTitle(environments, record.environment),
    record.defect_type,
    `batch ${record.batch_id}`,
  ];
  setText(panel.details, details.filter(Boolean).join(" · "));
  setText(panel.regionScores, formatRegionScores(record.regions ?? []));
  panel.findSimilar.onclick = () =>
    requestSimilar(key, Date.now(), async () => {
      const query = { stream: stream.stream, limit: SIMILAR_COUNT };
      return (await requestApi(`images/${record.record_id}/similar`, query)).results[0];
    });
  if (dialog.open)
    panel.findSimilar.focus({ preventScroll: true }); // the clicked tile is gone
  else dialog.showModal();
  dialog.scrollTop = 0;
}

/** `regions` are sorted by descending score. */
function formatRegionScores(regions) {
  const [worstScore, ...otherScores] = regions.map(({ score }) => formatScore(score));
  if (otherScores.length === 0) return worstScore ? `The outlined region scores ${worstScore}.` : "";
  return `The worst region, with the solid outline, scores ${worstScore}. Others: ${otherScores.join(", ")}.`;
}
