// The "Latest frame" panel: the frame, the stream's `ignore` regions and `zones`, and the editing of either option.

import { cloneTemplate, getElement, getRefs, setText } from "./dom.js";
import { drawPolygons, hasPictures, setImageSource, showBlob } from "./images.js";
import { createKeyedList } from "./lists.js";
import { runMutation } from "./mutations.js";
import { createRegionEditor } from "./region-editor.js";
import { listRegions, saveRegionChanges } from "./region-options.js";
import { formatCount } from "./text-format.js";
import { MINUTE, getServerTime } from "./time-format.js";

const DEFAULT_MIN_SECONDS = 60;

const root = getElement("frame");
const panel = getRefs(root);
const editor = createRegionEditor(panel, renderFields);
const layers = { ignore: panel.ignored, zones: panel.zones };
const editButtons = { ignore: panel.editIgnored, zones: panel.editZones };
let stream;
// While editing: the `option`, the `preset` that is shown, its `initialRegions`, and the `drafts` by their polygon.
let session = null;

const getPolygons = (regions) => regions.map(({ polygon }) => polygon);
const getPreset = () => (stream.options.patrol ? stream.view : null);

/** Discards any edit in progress if `newStream` is undefined or has another `uid`. */
export function renderLatestFrame(newStream) {
  if (newStream?.uid !== stream?.uid) setEditedOption(null);
  stream = newStream;
  if (!stream || session) return; // the frame is not updated during editing
  // A stored frame expires, so it is reloaded each minute even if no image has arrived.
  const version = [stream.last_seen, Math.floor(getServerTime() / MINUTE)];
  setImageSource(panel.imageBox, stream, hasPictures(stream) && stream.last_seen && "frame", { version });
  setText(panel.placeholder, hasPictures(stream) ? "No frame is stored" : "No frame is kept while pictures are off");
  const { ignore, zones, method } = stream.options;
  const captions = [
    getPreset() !== null && `preset ${getPreset()}`,
    zones.length > 0 && formatCount(zones.length, "zone"),
    ignore.length > 0 && `${formatCount(ignore.length, "region")} ignored`,
  ];
  setText(panel.regionCount, captions.filter(Boolean).join(", "));
  panel.editZones.hidden = method === "cult" || (stream.options.inspect && zones.length === 0);
  for (const [option, layer] of Object.entries(layers))
    drawPolygons(layer, getPolygons(listRegions(stream.options, option, getPreset())));
}

/** `option` is "ignore" or "zones", or null to stop editing. */
function setEditedOption(option) {
  const initialRegions = option ? listRegions(stream.options, option, getPreset()) : [];
  const drafts = new Map(initialRegions.map((region) => [region.polygon, { ...region }]));
  session = option && { option, preset: getPreset(), initialRegions, drafts };
  root.classList.toggle("editing", Boolean(option));
  panel.tools.hidden = panel.drawingArea.hidden = !option;
  panel.editButtons.hidden = Boolean(option);
  panel.zoneHelp.hidden = option !== "zones";
  panel.drawingArea.ariaLabel = option === "zones" ? "Zones" : "Regions to ignore";
  editor.loadPolygons(getPolygons(initialRegions), layers[option ?? "ignore"]);
  if (!option) setImageSource(panel.imageBox, null, null); // it may show a local file
}

function getDraft(polygon) {
  const { option, preset, drafts } = session;
  if (!drafts.has(polygon)) {
    const usedNames = new Set([...stream.options.zones, ...drafts.values()].map(({ name }) => name));
    let number = 1;
    while (usedNames.has(`Zone ${number}`)) number++;
    const zoneFields = option === "zones" ? { name: `Zone ${number}`, min_seconds: DEFAULT_MIN_SECONDS } : {};
    drafts.set(polygon, { polygon, view: preset, ...zoneFields });
  }
  return drafts.get(polygon);
}

function renderFields(polygons) {
  const hasFields = session && (session.option === "zones" || session.preset !== null);
  renderRows(hasFields ? polygons.map(getDraft) : [], polygons);
}

const renderRows = createKeyedList(
  panel.fields,
  (draft) => draft,
  createRow,
  (row, draft, polygons) => setText(row.number, `${polygons.indexOf(draft.polygon) + 1}`),
);

function createRow(draft) {
  const row = cloneTemplate("region-fields");
  const { option, preset } = session;
  row.zoneFields.hidden = row.zoneFields.disabled = option !== "zones";
  row.name.value = draft.name ?? "";
  row.name.oninput = () => (draft.name = row.name.value.trim());
  row.minSeconds.value = draft.min_seconds ?? "";
  row.minSeconds.oninput = () => (draft.min_seconds = row.minSeconds.valueAsNumber);
  row.presetChoice.hidden = preset === null;
  setText(row.presetLabel, `Only at preset ${preset}`);
  row.isPresetOnly.checked = draft.view !== null;
  row.isPresetOnly.onchange = () => (draft.view = row.isPresetOnly.checked ? preset : null);
  return row;
}

function closeEditor() {
  const { option } = session;
  setEditedOption(null);
  renderLatestFrame(stream);
  editButtons[option].focus();
}

for (const [option, button] of Object.entries(editButtons))
  button.onclick = () => {
    setEditedOption(option);
    panel.drawingArea.focus({ preventScroll: true });
    root.scrollIntoView({ block: "nearest" });
  };
panel.cancel.onclick = closeEditor;
panel.tools.onsubmit = async (event) => {
  event.preventDefault();
  const [targetStream, savedSession] = [stream, session];
  const { option, initialRegions } = session;
  const regions = editor.finishPolygons().map((polygon) => ({ ...getDraft(polygon) }));
  await runMutation(targetStream, async () => {
    const savedValue = await saveRegionChanges(targetStream, option, initialRegions, regions);
    if (session !== savedSession) return;
    stream.options[option] = savedValue;
    closeEditor();
  });
};
panel.fileInput.onchange = () => {
  if (panel.fileInput.files[0]) showBlob(panel.imageBox, panel.fileInput.files[0]);
  panel.fileInput.value = "";
};
