// The dialog that lists, creates and deletes silences.

import { requestApi, sendJson } from "./api.js";
import { cloneTemplate, getElement, getRefs, requestRefresh, setText } from "./dom.js";
import { createKeyedList } from "./lists.js";
import { describeMutationError } from "./mutations.js";
import { ALERT_KINDS, formatKind } from "./stream-conditions.js";
import { formatDateTime, parseTime } from "./time-format.js";
import { readUrlState } from "./url-state.js";

const dialog = getElement("silence-dialog");
const panel = getRefs(dialog);
const openButton = getElement("open-silences");

export function renderSilences(silences) {
  setText(openButton, silences.length ? `Silences (${silences.length})` : "Silences");
  renderRows(silences);
  panel.emptyMessage.hidden = silences.length > 0;
}

/** Opens the dialog, with the form filled in for `streamName` and `kind` if they are given. */
export function openSilenceDialog(streamName, kind) {
  panel.form.reset();
  panel.streams.value = streamName ?? "";
  panel.timeZone.value = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const checkbox of panel.kinds.querySelectorAll("input")) checkbox.checked = checkbox.value === kind;
  updateDailyFields();
  setText(panel.outcome, "");
  dialog.showModal();
}

function updateDailyFields() {
  panel.daily.hidden = panel.daily.disabled = panel.duration.value !== "daily";
}

function readForm() {
  const kinds = [...panel.kinds.querySelectorAll(":checked")].map((checkbox) => checkbox.value);
  const period =
    panel.duration.value === "daily"
      ? { daily: { start: panel.start.value, end: panel.end.value, timezone: panel.timeZone.value.trim() } }
      : { duration: Number(panel.duration.value) };
  return {
    streams: panel.streams.value.split("\n").filter((line) => line.trim()),
    kinds: kinds.length ? kinds : null,
    comment: panel.comment.value,
    ...period,
  };
}

/** Runs `request` with `button` disabled, and reports the outcome in the dialog, which covers the toast. */
async function runRequest(button, successText, request) {
  button.disabled = true;
  try {
    await request();
    setText(panel.outcome, successText, "success");
  } catch (error) {
    setText(panel.outcome, describeMutationError(error), "critical");
  }
  button.disabled = false;
  requestRefresh();
}

function formatPeriod({ end, daily, active }) {
  const untilText = end && `until ${formatDateTime(parseTime(end))}`;
  const dailyText = daily && `daily ${daily.start}–${daily.end} (${daily.timezone})`;
  return [dailyText, untilText, active ? "active" : "not active now"].filter(Boolean).join(", ");
}

const renderRows = createKeyedList(
  panel.list,
  ({ id }) => id,
  () => cloneTemplate("silence-row"),
  (row, silence) => {
    const kindsText = silence.kinds?.map(formatKind).join(", ") ?? "Every kind";
    setText(row.streams, silence.streams.join(", "));
    setText(row.details, `${kindsText} · ${formatPeriod(silence)}`);
    setText(row.comment, silence.comment);
    row.remove.onclick = () =>
      runRequest(row.remove, "The silence is deleted.", () =>
        requestApi(`silences/${silence.id}`, {}, { method: "DELETE" }),
      );
  },
);

for (const kind of ALERT_KINDS) {
  const choice = cloneTemplate("kind-choice");
  choice.checkbox.value = kind;
  choice.root.append(formatKind(kind));
  panel.kinds.append(choice.root);
}
openButton.onclick = () => openSilenceDialog(readUrlState().stream);
panel.duration.onchange = updateDailyFields;
panel.form.onsubmit = (event) => {
  event.preventDefault();
  runRequest(panel.submit, "The silence is saved.", () => sendJson("POST", "silences", {}, readForm()));
};
