// A grid of image records, each a thumbnail with its regions, id, score and time.

import { cloneTemplate, setText } from "./dom.js";
import { drawRegions, setImageSource } from "./images.js";
import { createKeyedList } from "./lists.js";
import { formatScore } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";

const TONES_BY_VERDICT = { pass: "success", fail: "critical", unknown: "warning" };

export const formatRecordName = ({ id, record_id: recordId }) => id || `Image ${recordId}`;

/** Shows the verdict, if any, and the score of `record` in `badge`. Only the verdict `pass` is green. */
export function renderScoreBadge(badge, { verdict, flagged, score }) {
  const tone = TONES_BY_VERDICT[verdict] ?? (flagged ? "critical" : "neutral");
  setText(badge, [verdict, formatScore(score)].filter(Boolean).join(" "), tone);
}

/** Shows the thumbnail of `record` in `imageBox`, and its regions in the SVG group `regions`. */
export function renderThumbnail({ imageBox, regions }, record, stream) {
  setImageSource(imageBox, stream, record.thumbnail && `images/${record.record_id}/thumbnail`);
  drawRegions(regions, record.regions ?? []);
}

/** Returns `render(records, stream)`. A click on a tile calls `onSelect(record)`. */
export function createRecordTiles(list, onSelect) {
  return createKeyedList(
    list,
    (record, stream) => `${record.record_id} ${stream.uid}`,
    () => cloneTemplate("record-tile"),
    (tile, record, stream) => {
      const distanceText = "distance" in record ? `, distance ${record.distance.toFixed(3)}` : "";
      renderThumbnail(tile, record, stream);
      renderScoreBadge(tile.score, record);
      setText(tile.name, formatRecordName(record));
      setText(tile.details, formatDateTime(parseTime(record.time)) + distanceText);
      tile.button.onclick = () => onSelect(record);
    },
  );
}
