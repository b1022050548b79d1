// Reads and saves the stream options `ignore` and `zones`. A region is `{ polygon, view }`, where a `view` of null means
// every preset. A zone also has `name` and `min_seconds`.

import { getStreamPath, mutateStream, requestApi } from "./api.js";

const MAX_SAVE_ATTEMPTS = 5;

const parseEntry = (entry) => (Array.isArray(entry) ? { polygon: entry, view: null } : entry);
const serializeRegion = (region) => (region.name === undefined && region.view === null ? region.polygon : region);
const getKey = ({ name, polygon, min_seconds, view }) => JSON.stringify([name, polygon, min_seconds, view]);

/** Returns the regions of `options[option]` that apply to `preset`, which is null unless the camera patrols. */
export function listRegions(options, option, preset) {
  return options[option].map(parseEntry).filter(({ view }) => view === null || view === preset);
}

function subtractRegions(regions, excludedRegions) {
  const excludedKeys = new Set(excludedRegions.map(getKey));
  return regions.filter((region) => !excludedKeys.has(getKey(region)));
}

/** Returns `regions` with `region`, once. A zone whose name another has taken meanwhile gets a numbered name. */
function addRegion(regions, region) {
  for (let number = 1; ; number++) {
    const candidate = number === 1 ? region : { ...region, name: `${region.name} (${number})` };
    if (regions.some((other) => getKey(other) === getKey(candidate))) return regions;
    if (!regions.some(({ name }) => name !== undefined && name === candidate.name)) return [...regions, candidate];
  }
}

/**
 * Applies the difference between `initialRegions` and `regions` to the current value of `option`, so that concurrent
 * edits are kept, and returns the result. It retries if the stream's `revision` changes between the read and the write.
 */
export async function saveRegionChanges(stream, option, initialRegions, regions) {
  const [added, removed] = [subtractRegions(regions, initialRegions), subtractRegions(initialRegions, regions)];
  const path = getStreamPath(stream.stream);
  for (let attempt = 1; ; attempt++) {
    const { options, revision } = await requestApi(path);
    const keptRegions = subtractRegions(options[option].map(parseEntry), removed);
    const value = added.reduce(addRegion, keptRegions).map(serializeRegion);
    try {
      await mutateStream(stream, "PUT", path, { query: { revision }, body: { [option]: value } });
      return value;
    } catch (error) {
      if (error.status !== 409 || attempt === MAX_SAVE_ATTEMPTS) throw error;
    }
  }
}
