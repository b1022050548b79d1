// Polls the API and shows one of three views: the key form, the empty state or the monitor.

import { clearApiKey, describeError, getApiKey, requestApi, setApiKey } from "./api.js";
import { guardMovedControls } from "./click-guard.js";
import { closeDialogs, getElement, setReadOnly, setText } from "./dom.js";
import { renderSilences } from "./silences.js";
import { fetchDetail, renderDetail, renderDisconnectedDetail } from "./stream-detail.js";
import { renderStreamList } from "./stream-list.js";
import { readUrlState, replaceUrlState } from "./url-state.js";

const POLL_INTERVAL_MS = 1500;
const HIDDEN_POLL_INTERVAL_MS = 15_000; // keeps the title of a background tab current
const LIST_INTERVAL_MS_PER_STREAM = 25; // a longer list is fetched less often, so that the load stays constant
const RESPONSE_TIMEOUT_MS = 4000; // the page counts as disconnected once a response is overdue by this much

let latestRequestId = 0; // only the latest refresh is rendered
let pollTimer;
let responseDueAt = Date.now();
let refreshError = null; // the message of the latest refresh, if it failed
let streamListCache = { expiresAt: 0 };
let displayed = null; // `{ streams, selectedName, detail, hash }`, while the monitor is visible

/** Fetches and renders the page, and schedules the next poll. Returns false if a later refresh superseded this one. */
export async function refreshPage() {
  const requestId = ++latestRequestId;
  clearTimeout(pollTimer);
  const urlState = readUrlState();
  let intervalMs = document.hidden ? HIDDEN_POLL_INTERVAL_MS : POLL_INTERVAL_MS;
  try {
    const [{ streams, role }, { silences }, detail] = await Promise.all([
      fetchStreamList(urlState),
      requestApi("silences"),
      urlState.stream ? fetchDetail(urlState) : null,
    ]);
    if (requestId !== latestRequestId) return false;
    if (!urlState.stream && !displayed && streams.length === 1) {
      replaceUrlState({ stream: streams[0].stream }); // a single stream needs no overview
      return refreshPage();
    }
    if (!urlState.stream) intervalMs = Math.max(intervalMs, LIST_INTERVAL_MS_PER_STREAM * streams.length);
    [refreshError, responseDueAt] = [null, Date.now() + intervalMs];
    const renderPage = () => {
      setReadOnly(role !== "operator");
      renderSilences(silences);
      renderMonitor(streams, detail, urlState);
    };
    // After a navigation the user expects the layout to change.
    if (displayed?.hash === location.hash) guardMovedControls(renderPage);
    else renderPage();
  } catch (error) {
    if (requestId !== latestRequestId) return false;
    if (error.status === 401 || (error.status === 403 && getApiKey())) {
      showKeyForm(error);
      return true;
    }
    refreshError = describeError(error);
    if (!error.status) console.error(error);
  }
  renderConnectionStatus();
  pollTimer = setTimeout(refreshPage, intervalMs);
  return true;
}

async function fetchStreamList(urlState) {
  if (urlState.stream && Date.now() < streamListCache.expiresAt) return streamListCache.reply;
  const reply = await requestApi("streams");
  streamListCache = { reply, expiresAt: Date.now() + LIST_INTERVAL_MS_PER_STREAM * reply.streams.length };
  return reply;
}

function renderMonitor(listedStreams, detail, urlState) {
  const selectedName = urlState.stream;
  const streams = [
    ...listedStreams.filter(({ stream }) => stream !== selectedName),
    ...(detail ? [detail.stream] : []),
  ];
  const isSelectionChanged = displayed && displayed.selectedName !== selectedName;
  const monitor = getElement("monitor");
  showView(streams.length > 0 || selectedName ? "monitor" : "empty");
  if (monitor.hidden) return;
  if (detail && Object.keys(detail.urlChanges).length > 0) replaceUrlState(detail.urlChanges);
  displayed = { streams, selectedName, detail, hash: location.hash };
  monitor.classList.toggle("overview", !selectedName);
  monitor.classList.toggle("single-stream", Boolean(detail) && streams.length === 1);
  if (isSelectionChanged) scrollTo(0, 0);
  renderDetail(detail, { ...urlState, ...detail?.urlChanges });
  renderStreamList(streams, selectedName, true);
  if (isSelectionChanged && detail) getElement("stream-name").focus({ preventScroll: true });
}

function showView(viewId) {
  for (const id of ["key-form", "empty", "monitor"]) getElement(id).hidden = id !== viewId;
  for (const node of document.querySelectorAll(".with-key")) node.hidden = !getApiKey();
  if (viewId === "monitor") return;
  document.title = "Typica";
  displayed = null;
  closeDialogs(); // a hidden modal dialog would block the visible view
  renderDetail(null, {});
}

const isResponseOverdue = () => Date.now() > responseDueAt + RESPONSE_TIMEOUT_MS;

/** Also called by a timer, because a hung server causes no error until the request times out. */
function renderConnectionStatus() {
  const errorMessage = refreshError ?? (isResponseOverdue() ? describeError(null) : null);
  getElement("monitor").classList.toggle("offline", Boolean(errorMessage));
  if (!errorMessage) return setText(getElement("connection"), "Live", "success");
  setText(getElement("connection"), `${errorMessage}; trying again`, "critical");
  if (displayed) renderStreamList(displayed.streams, displayed.selectedName, false);
  if (displayed?.detail) renderDisconnectedDetail(displayed.detail);
}

function showKeyForm(error) {
  setText(getElement("key-error"), getApiKey() ? `That key was refused: ${error.message}` : "");
  clearApiKey();
  streamListCache = { expiresAt: 0 }; // the next key may have other streams and another role
  showView("key-form");
  [refreshError, responseDueAt] = [null, Infinity];
  setText(getElement("connection"), "Locked", "neutral");
  getElement("key").focus();
}

getElement("key-form").onsubmit = (event) => {
  event.preventDefault();
  setApiKey(getElement("key").value.trim());
  getElement("key").value = "";
  responseDueAt = Date.now();
  refreshPage();
};
getElement("forget-key").onclick = () => {
  clearApiKey();
  location.reload();
};
getElement("skip").onclick = () => getElement("stream-name").focus();
addEventListener("hashchange", () => {
  // Until the next render, the buttons still act on the previous stream.
  getElement("detail").inert = readUrlState().stream !== displayed?.selectedName;
  refreshPage();
});
addEventListener("refresh", refreshPage);
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
for (const node of document.querySelectorAll(".origin")) node.textContent = new URL(".", location).href.slice(0, -1);
setInterval(() => isResponseOverdue() && renderConnectionStatus(), 1000);
refreshPage();
