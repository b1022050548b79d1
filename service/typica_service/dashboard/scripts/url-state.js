// The view state, stored in the URL fragment so that it survives links, reloads and the Back button.

/** Returns the non-empty fragment fields, which docs/dashboard.md lists. */
export function readUrlState() {
  return Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, value]) => value));
}

/** Returns `fields` as a query string, without those that are null or undefined. */
export function encodeQuery(fields) {
  return `${new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null))}`;
}

export const buildLink = (fields) => `#${encodeQuery(fields)}`.replaceAll("%3A", ":");
export const buildUpdatedLink = (changes) => buildLink({ ...readUrlState(), ...changes });
export const pushUrlState = (changes) => location.assign(buildUpdatedLink(changes));

/** Applies `changes` without adding a history entry or firing `hashchange`. */
export const replaceUrlState = (changes) => history.replaceState(null, "", buildUpdatedLink(changes));

/** Returns `value`, which is unvalidated URL input, if it is a key of `choices`, and otherwise `fallback`. */
export const parseChoice = (choices, value, fallback) => (Object.hasOwn(choices, value) ? value : fallback);
