// The unresolved objects in a stream's zones: outlined on the latest frame, and listed under it to be accepted.

import { mutateStream, requestApi } from "./api.js";
import { cloneTemplate, getElement, setText, updateAttribute } from "./dom.js";
import { drawRegions } from "./images.js";
import { createKeyedList, isPointerTarget } from "./lists.js";
import { runMutation } from "./mutations.js";
import { formatObjectChange, formatSentence } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";
import { buildLink } from "./url-state.js";

const list = getElement("objects");
let displayed = { uid: null, objects: [] };

export async function fetchObjects({ stream, options }) {
  return options.zones.length > 0 ? (await requestApi("objects", { stream })).objects : [];
}

export function acceptObject(stream, id) {
  return runMutation(stream, () => mutateStream(stream, "POST", `objects/${id}/accept`));
}

/** While a click on the list may be imminent, a resolved object keeps its row, so that no other button moves there. */
export function renderObjects({ stream, objects }) {
  const keptObjects = displayed.uid === stream.uid && isPointerTarget(list) ? displayed.objects : [];
  const objectsById = new Map([...keptObjects, ...objects].map((object) => [object.id, object]));
  displayed = { uid: stream.uid, objects: [...objectsById.values()] };
  renderRows(displayed.objects, { stream, currentIds: new Set(objects.map(({ id }) => id)) });
  drawRegions(
    getElement("object-boxes"),
    objects.filter(({ view }) => view === null || view === stream.view),
  );
}

const renderRows = createKeyedList(
  list,
  ({ id }, { stream }) => `${id} ${stream.uid}`,
  () => cloneTemplate("object-row"),
  updateRow,
);

function updateRow(row, { id, zone, view, change, since }, { stream, currentIds }) {
  const isResolved = !currentIds.has(id);
  setText(row.link, formatSentence(formatObjectChange(change, zone)));
  updateAttribute(row.link, "href", buildLink({ stream: stream.stream, event: id }));
  setText(row.details, `${view === null ? "Since" : `At preset ${view}, since`} ${formatDateTime(parseTime(since))}`);
  setText(row.accept, isResolved ? "Resolved" : "Accept as background");
  row.accept.disabled = isResolved;
  row.accept.onclick = () => acceptObject(stream, id);
}
