// The parts that operators accepted as good or taught as defects, each with a button to undo that.

import { mutateStream, requestApi } from "./api.js";
import { cloneTemplate, getElement, getRefs, setText } from "./dom.js";
import { createFreezableList, createKeyedList } from "./lists.js";
import { runMutation } from "./mutations.js";
import { findTitle } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";

const root = getElement("feedback");
const panel = getRefs(root);

export async function fetchFeedback({ stream, options }) {
  return options.inspect ? (await requestApi("feedback", { stream })).feedback : [];
}

export function renderFeedback({ stream, environments, feedback }) {
  root.hidden = !stream.options.inspect;
  renderRows(feedback, { stream, environments, currentIds: new Set(feedback.map(({ id }) => id)), scope: stream.uid });
  panel.emptyMessage.hidden = panel.list.children.length > 0;
}

const renderRows = createFreezableList(
  panel.list,
  panel.showNewer,
  createKeyedList(
    panel.list,
    ({ id }, { stream }) => `${id} ${stream.uid}`,
    () => cloneTemplate("feedback-row"),
    updateRow,
  ),
);

function updateRow(row, entry, { stream, environments, currentIds }) {
  const isUndone = !currentIds.has(entry.id); // a frozen list keeps its row
  setText(row.kind, entry.kind, isUndone ? "neutral" : entry.kind === "good" ? "success" : "critical");
  setText(row.name, [entry.label, entry.image_id].filter(Boolean).join(" · "));
  setText(row.details, `${formatDateTime(parseTime(entry.time))}, ${findTitle(environments, entry.environment)}`);
  setText(row.undo, isUndone ? "Undone" : "Undo");
  row.undo.disabled = isUndone;
  row.undo.onclick = () => runMutation(stream, () => mutateStream(stream, "DELETE", `feedback/${entry.id}`));
}
