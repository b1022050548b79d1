// Fetches the chart's data, and caches it for as long as new images could not visibly change the chart.

import { requestApi } from "./api.js";
import { clamp } from "./gestures.js";
import { parseTime } from "./time-format.js";

const PIXELS_PER_POINT = 3; // denser points cannot be told apart
// `returned` events get no marker, since the bands show them.
const MARKER_QUERY = { type: "opened,atypical,burst,frozen,blank,stale", order: "newest", limit: 100 };
const MAX_CACHE_SECONDS = 10;

let cache = {};

/** Returns `{ points, visits, markers, axis }`, with times in Unix seconds. */
export async function fetchChartData(stream, environments, timeRange) {
  const cacheKey = JSON.stringify([
    stream.uid,
    timeRange.preset ?? [timeRange.start, timeRange.end],
    environments.map((environment) => [environment.first_seen, environment.merged_into]),
    stream.environment,
    stream.state,
    stream.health,
  ]);
  const now = performance.now() / 1000;
  if (cacheKey === cache.key && (stream.image_count === cache.imageCount || now < cache.expiresAt)) return cache.data;

  const query = { stream: stream.stream, start: timeRange.start, end: timeRange.end };
  const limit = Math.round(clamp(innerWidth / PIXELS_PER_POINT, 100, 1000));
  const [history, { events }] = await Promise.all([
    requestApi("history", { ...query, limit }),
    requestApi("events", { ...query, ...MARKER_QUERY }),
  ]);
  const points = history.points
    .map((point) => ({ ...point, time: parseTime(point.time) }))
    .sort((a, b) => a.time - b.time);
  const visits = history.visits.map((visit) => ({
    ...visit,
    start: parseTime(visit.start),
    end: parseTime(visit.end),
  }));
  const axis = timeRange.preset ? fitAxisToData(timeRange, points, visits) : [timeRange.start, timeRange.end];
  const data = { points, visits, markers: events, axis };
  const expiresAt = now + clamp((axis[1] - axis[0]) / limit, 0, MAX_CACHE_SECONDS);
  cache = { key: cacheKey, imageCount: stream.image_count, expiresAt, data };
  return data;
}

/** Returns `[start, end]`, narrowed to the data, so that a stream younger than the preset fills the chart. */
function fitAxisToData({ start, latestTime }, points, visits) {
  if (points.length === 0) return [start, latestTime];
  const end = Math.max(latestTime, points.at(-1).time);
  return [clamp(Math.min(points[0].time, visits[0]?.start ?? end), start, end - 1), end];
}
