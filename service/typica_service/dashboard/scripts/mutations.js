// Runs the requests that modify a stream, and reports their outcome in the toast.

import { mutateStream } from "./api.js";
import { getElement, getRefs, requestRefresh, setText } from "./dom.js";

const toast = getRefs(getElement("toast"));
let latestRequestId = 0; // only the latest request's success clears the toast
let message = null; // `{ text, tone, stream, retryRequest }`, while the toast is visible
let displayedUid;

/** Runs `request`, an idempotent mutation of `stream`, and returns whether it is known to have succeeded. */
export async function runMutation(stream, request) {
  const requestId = ++latestRequestId;
  showMessage({ text: "Saving…", tone: "neutral", stream });
  const error = await request().then(
    () => null,
    (thrown) => thrown,
  );
  if (error) showMessage({ text: describeMutationError(error), tone: "critical", stream, retryRequest: request });
  else if (requestId === latestRequestId) showMessage(null);
  requestRefresh();
  return !error;
}

/** Only a 4xx proves that nothing changed: a response can be lost, or a proxy time out, after the commit. */
export function describeMutationError(error) {
  if (error.status < 500) return `Not changed: ${error.message}`;
  return "No confirmation came, so that may or may not have been saved.";
}

export function patchEnvironment(stream, id, fields) {
  return runMutation(stream, () => mutateStream(stream, "PATCH", `environments/${id}`, { body: fields }));
}

/** Records the `uid` of the stream on screen. A retry is offered only for that stream's requests. */
export function setDisplayedStream(uid) {
  displayedUid = uid;
  showMessage(message);
}

export const showError = (stream, text) => showMessage({ text, tone: "critical", stream });

function showMessage(newMessage) {
  message = newMessage;
  getElement("toast").hidden = !message;
  if (!message) return;
  const { text, tone, stream, retryRequest } = message;
  const isDisplayed = stream.uid === displayedUid;
  getElement("toast").dataset.tone = tone;
  setText(toast.text, isDisplayed ? text : `Earlier change to ${stream.stream}. ${text}`);
  toast.dismiss.hidden = tone !== "critical";
  toast.retry.hidden = !retryRequest || !isDisplayed;
}

toast.retry.onclick = () => runMutation(message.stream, message.retryRequest);
toast.dismiss.onclick = () => showMessage(null);
