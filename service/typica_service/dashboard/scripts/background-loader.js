// Loads a panel's data apart from the page's poll, so that a slow or failing query delays no other panel.

import { describeError } from "./api.js";
import { guardMovedControls } from "./click-guard.js";

const RETRY_INTERVAL_MS = 5000;

/**
 * Returns `requestLoad(key, version, load)`, to be called on each poll. A new `key` calls `render({})` at once and
 * discards any running load. A new `version` reloads, at most once in `minIntervalMs`. The outcome of `load()` is
 * rendered as `{ data }` or `{ errorMessage }`.
 */
export function createBackgroundLoader(render, minIntervalMs = 0) {
  let latestLoad = {};
  return async function requestLoad(key, version, load) {
    if (key === latestLoad.key) {
      const isCurrent = version === latestLoad.version && !latestLoad.needsRetry;
      if (isCurrent || Date.now() < latestLoad.nextLoadAt) return;
    } else render({});
    const thisLoad = (latestLoad = { key, version, nextLoadAt: Infinity });
    let outcome;
    try {
      outcome = { data: await load() };
    } catch (error) {
      if (!error.status) console.error(error);
      thisLoad.needsRetry = !(error.status < 500);
      outcome = { errorMessage: describeError(error) };
    }
    thisLoad.nextLoadAt = Date.now() + (thisLoad.needsRetry ? RETRY_INTERVAL_MS : minIntervalMs);
    if (thisLoad === latestLoad) guardMovedControls(() => render(outcome));
  };
}
