// The "Check an image" panel: one file's verdict, regions and heat map.

import { describeError, requestApi } from "./api.js";
import { getElement, getRefs, setText } from "./dom.js";
import { drawRegions, showBlob } from "./images.js";
import { createKeyedList } from "./lists.js";
import { patchEnvironment } from "./mutations.js";
import { STATUS_TONES, findEnvironment, findTitle, formatPercent, formatScore, formatTitle } from "./text-format.js";

const HEAT_SAMPLE_SIDE = 64; // pixels; the heat map is measured at this size
const HIGHLIGHT_MIN_RED = 90; // of the inferno colour map at a heat of about 0.25, where an area looks highlighted
const MIN_HIGHLIGHTED_FRACTION = 0.01; // of the heat map; a smaller area is not reported
const MIN_OBJECT_FRACTION = 0.0005; // the same for a stream with zones, in which small objects are highlighted

const panel = getRefs(getElement("image-check"));
let stream;
let environments = [];
let dependencyKey; // the stream state that the displayed verdict depends on
let file;
let latestRequestId = 0; // only the latest check is rendered

/** Clears the file if `newStream` is undefined or has another `uid`, and repeats the check if its state changed. */
export function setImageCheckStream(newStream, newEnvironments = []) {
  if (newStream?.uid !== stream?.uid) selectFile(null);
  [stream, environments] = [newStream, newEnvironments];
  const previousKey = dependencyKey;
  dependencyKey = JSON.stringify([
    stream?.options,
    stream?.has_memory_bank,
    stream?.alerts.filter(({ kind }) => kind === "object").map(({ event }) => event),
    stream?.options.inspect && stream.training.idle, // a training job may have built or updated a memory bank
    environments.map(({ id, name, status, merged_into }) => [id, name, status, merged_into]),
  ]);
  if (dependencyKey === previousKey || !stream) return;
  const defaultLabel = stream.options.expect == null ? "The closest environment" : "The expected environment";
  const references = environments.filter((environment) => environment.merged_into === null);
  const selectedValue = panel.reference.value;
  renderReferenceOptions([
    ["", defaultLabel],
    ...references.map(({ id, name, status }) => [`${id}`, `${formatTitle(id, name)} (${status})`]),
  ]);
  panel.reference.value = references.some(({ id }) => `${id}` === selectedValue) ? selectedValue : "";
  panel.reference.parentElement.hidden = stream.options.method === "cult";
  if (file) checkImage();
}

const renderReferenceOptions = createKeyedList(
  panel.reference,
  ([value]) => value,
  ([value]) => ({ root: new Option("", value) }),
  (option, [, label]) => setText(option.root, label),
);

function selectFile(newFile) {
  file = newFile;
  latestRequestId += 1;
  panel.reference.value = "";
  panel.result.hidden = panel.approve.hidden = true;
  setText(panel.verdict, "");
  showBlob(panel.original, file);
  if (file) checkImage();
}

/** Renders the verdict, the regions and the heat map together, all for the same environment. */
async function checkImage() {
  const requestId = ++latestRequestId;
  const { stream: streamName, options } = stream;
  const body = new FormData();
  body.append("images", file);
  const postImage = (path, expect) => requestApi(path, { stream: streamName, expect }, { method: "POST", body });
  const referenceId = panel.reference.value || null;
  setText(panel.verdict, "Judging…", "neutral");
  panel.approve.hidden = true;
  showBlob(panel.heatMap, null);
  drawRegions(panel.regions, []);
  try {
    const { predictions, atypicality } = await postImage("environment", referenceId);
    const [prediction] = predictions;
    const heatMap = options.method === "cult" ? null : await postImage("explain", prediction.environment);
    const highlightedFraction = heatMap && !options.inspect ? await measureHighlightedFraction(heatMap) : null;
    if (requestId !== latestRequestId) return;
    const hasReference = (referenceId ?? options.expect) != null;
    const { text, tone } = options.inspect
      ? describePartVerdict(prediction)
      : describeImageVerdict(prediction, atypicality, highlightedFraction, hasReference);
    setText(panel.verdict, text, tone);
    setText(panel.name, file.name);
    renderApproveButton(findEnvironment(environments, prediction.environment));
    drawRegions(panel.regions, prediction.regions ?? []);
    showBlob(panel.heatMap, heatMap);
    panel.result.hidden = !heatMap;
  } catch (error) {
    if (requestId === latestRequestId) setText(panel.verdict, describeError(error), "critical");
  }
}

/** Returns the fraction of the PNG `heatMap` that is visibly highlighted. */
async function measureHighlightedFraction(heatMap) {
  const side = HEAT_SAMPLE_SIDE;
  const context = new OffscreenCanvas(side, side).getContext("2d", { willReadFrequently: true });
  context.drawImage(await createImageBitmap(heatMap), 0, 0, side, side);
  const { data } = context.getImageData(0, 0, side, side);
  return data.filter((value, index) => index % 4 === 0 && value >= HIGHLIGHT_MIN_RED).length / side ** 2;
}

const formatScoreText = (score) => `Score ${formatScore(score)}, threshold ${stream.options.threshold}.`;

/** Only the verdict `pass` gets the success tone, whatever the score. */
function describePartVerdict({ verdict, environment, score, defect_type: defectType }) {
  const title = findTitle(environments, environment);
  const scoreText = formatScoreText(score);
  if (verdict === "pass") return { text: `Pass, as ${title}. ${scoreText}`, tone: "success" };
  if (verdict === "fail")
    return { text: `Fail${defectType ? ` (${defectType})` : ""}, against ${title}. ${scoreText}`, tone: "critical" };
  const isApproved = findEnvironment(environments, environment)?.status === "normal";
  const cause = isApproved ? "" : ` ${title} is not an approved product.`;
  return { text: `Unknown: this part has not passed.${cause}`, tone: "warning" };
}

/**
 * An image is typical only if its `score`, the `atypicality` (which also detects a shifted view) and the heat map
 * all agree. `highlightedFraction` is null without a heat map.
 */
function describeImageVerdict({ environment, score }, atypicality, highlightedFraction, hasReference) {
  const title = findTitle(environments, environment);
  const status = findEnvironment(environments, environment)?.status ?? "unreviewed";
  const { threshold, zones } = stream.options;
  const isViewAtypical = atypicality >= 1 && atypicality > score; // `threshold` applies to scores only
  const scoreText = isViewAtypical ? `Atypicality ${formatScore(atypicality)}, limit 1.` : formatScoreText(score);
  const isHighlighted = highlightedFraction >= (zones.length > 0 ? MIN_OBJECT_FRACTION : MIN_HIGHLIGHTED_FRACTION);
  if (score >= threshold || isViewAtypical) {
    const note = highlightedFraction === null || isHighlighted ? "" : " It differs as a whole, not in one region.";
    return {
      text: `${hasReference ? "Atypical of" : "Atypical. Closest to"} ${title}. ${scoreText}${note}`,
      tone: "warning",
    };
  }
  if (!isHighlighted) return { text: `Typical of ${title} (${status}). ${scoreText}`, tone: STATUS_TONES[status] };
  const areaText = highlightedFraction < MIN_HIGHLIGHTED_FRACTION ? "under 1%" : formatPercent(highlightedFraction);
  return {
    text:
      `Differs from ${title} (${status}) in ${areaText} of the image. ` +
      `The image as a whole scores ${formatScore(score)}, under the threshold of ${threshold}.`,
    tone: status === "fault" ? "critical" : "warning",
  };
}

function renderApproveButton(environment) {
  panel.approve.hidden = !stream.options.inspect || environment?.status !== "unreviewed";
  if (panel.approve.hidden) return;
  setText(panel.approve, `Approve ${formatTitle(environment.id, environment.name)} as a product`);
  panel.approve.onclick = () => patchEnvironment(stream, environment.id, { status: "normal" });
}

panel.reference.onchange = checkImage;
panel.fileInput.onchange = () => {
  if (panel.fileInput.files[0]) selectFile(panel.fileInput.files[0]);
  panel.fileInput.value = ""; // so that selecting the same file again fires `change`
};
panel.dropZone.ondragover = (event) => {
  event.preventDefault();
  panel.dropZone.classList.add("drag-over");
};
panel.dropZone.ondragleave = () => panel.dropZone.classList.remove("drag-over");
panel.dropZone.ondrop = (event) => {
  event.preventDefault();
  panel.dropZone.classList.remove("drag-over");
  if (event.dataTransfer.files[0]) selectFile(event.dataTransfer.files[0]);
};
