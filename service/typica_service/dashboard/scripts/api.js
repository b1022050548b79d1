// Requests to the public API, with this tab's API key. Paths are relative, so that a proxy may add a prefix.

import { syncServerClock } from "./time-format.js";
import { encodeQuery } from "./url-state.js";

const API_KEY_STORAGE_KEY = "typica-api-key";
const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const getApiKey = () => sessionStorage.getItem(API_KEY_STORAGE_KEY);
export const setApiKey = (value) => sessionStorage.setItem(API_KEY_STORAGE_KEY, value);
export const clearApiKey = () => sessionStorage.removeItem(API_KEY_STORAGE_KEY);

export const getStreamPath = (name) => `streams/${encodeURIComponent(name)}`;
export const describeError = (error) => (error instanceof ApiError ? error.message : "The server does not answer");

/** Returns the response body: parsed JSON, a Blob, or null for 204. Throws `ApiError` for an error status. */
export async function requestApi(path, query = {}, options = {}) {
  const headers = { ...options.headers };
  const apiKey = getApiKey();
  // Header values are bytes, so a non-ASCII key is sent as UTF-8.
  if (apiKey) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}`;
  const response = await fetch(`${path}?${encodeQuery(query)}`, {
    ...options,
    headers,
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  syncServerClock(response.headers.get("Date"));
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}`);
  }
  if (response.status === 204) return null;
  return response.headers.get("Content-Type")?.includes("json") ? response.json() : response.blob();
}

export function sendJson(method, path, query, body) {
  return requestApi(path, query, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

/** Returns the query by which the server refuses a mutation if `stream` has been erased, even if its name is reused. */
export const getMutationQuery = (stream) => ({ stream: stream.stream, stream_uid: stream.uid });

/** Sends `body` as JSON. */
export function mutateStream(stream, method, path, { query, body } = {}) {
  return sendJson(method, path, { ...query, ...getMutationQuery(stream) }, body);
}
