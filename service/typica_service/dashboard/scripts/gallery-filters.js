// The gallery's filters. Their values are URL fields, of the same names as the form's controls.

import { getElement, setText } from "./dom.js";
import { createKeyedList } from "./lists.js";
import { formatTitle } from "./text-format.js";
import { formatInputValue, formatIsoTime, parseTime } from "./time-format.js";
import { parseChoice, pushUrlState } from "./url-state.js";

const QUERIES_BY_VERDICT = {
  flagged: { flagged: true },
  unflagged: { flagged: false },
  pass: { verdict: "pass" },
  fail: { verdict: "fail" },
  unknown: { verdict: "unknown" },
};
const TIME_FIELDS = ["since", "until"];
const TEXT_FIELDS = ["image", "verdict", "environment", "order"];

const form = getElement("gallery-filters");
let rendered = {}; // `{ uid, values }`; a field is rewritten only when its URL value changes, which keeps typed text

const parseOptionalTime = (text) => parseTime(text) || null;

/** Returns the query of `GET /images` for `urlState`, whose invalid fields are ignored. */
export function buildRecordQuery({ stream, environments }, urlState) {
  const filters = {
    start: parseOptionalTime(urlState.since),
    end: parseOptionalTime(urlState.until),
    id: urlState.image,
    environment: environments.find(({ id }) => `${id}` === urlState.environment)?.id,
    ...QUERIES_BY_VERDICT[parseChoice(QUERIES_BY_VERDICT, urlState.verdict)],
  };
  // Most records have no thumbnail, so browsing starts with those that do. A search must find every record.
  const isBrowsing = stream.options.learn !== "off" && Object.values(filters).every((value) => value == null);
  const needsThumbnail = urlState.pictures ? urlState.pictures === "only" : isBrowsing;
  const order = urlState.order === "score" ? "score" : "newest";
  return { stream: stream.stream, ...filters, thumbnail: needsThumbnail || null, order };
}

export function renderGalleryFilters({ stream, environments }, urlState, query) {
  renderEnvironmentOptions([{ id: "" }, ...environments]);
  for (const option of form.querySelectorAll(".inspection-only")) option.hidden = !stream.options.inspect;
  form.elements.pictures.defaultChecked = stream.options.learn !== "off"; // its state after "Clear"
  const values = {
    ...Object.fromEntries(TEXT_FIELDS.map((name) => [name, urlState[name] ?? ""])),
    since: query.start ? formatInputValue(query.start) : "",
    until: query.end ? formatInputValue(query.end) : "",
  };
  for (const [name, value] of Object.entries(values))
    if (stream.uid !== rendered.uid || value !== rendered.values[name]) form.elements[name].value = value;
  rendered = { uid: stream.uid, values };
  form.elements.pictures.checked = Boolean(query.thumbnail);
}

/** Returns URL fields that clear every filter. */
export const getEmptyFilters = () =>
  Object.fromEntries([...TIME_FIELDS, ...TEXT_FIELDS, "pictures"].map((name) => [name, null]));

const renderEnvironmentOptions = createKeyedList(
  form.elements.environment,
  ({ id }) => id,
  ({ id }) => ({ root: new Option("", id) }),
  (option, { id, name }) => setText(option.root, id === "" ? "Any" : formatTitle(id, name)),
);

function applyFilters(changes) {
  const times = TIME_FIELDS.map((name) => [name, parseOptionalTime(form.elements[name].value)]);
  pushUrlState({
    ...Object.fromEntries(TEXT_FIELDS.map((name) => [name, form.elements[name].value || null])),
    ...Object.fromEntries(times.map(([name, time]) => [name, time && formatIsoTime(time)])),
    ...changes,
  });
}

form.onsubmit = (event) => {
  event.preventDefault();
  applyFilters();
};
for (const select of form.querySelectorAll("select")) select.onchange = () => applyFilters();
form.elements.pictures.onchange = ({ target }) => applyFilters({ pictures: target.checked ? "only" : "any" });
form.onreset = () => pushUrlState(getEmptyFilters());
