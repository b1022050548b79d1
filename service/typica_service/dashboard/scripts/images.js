// Lazy loading of API images. An `<img>` cannot send the API key, so each is fetched and shown through a blob URL.

import { requestApi } from "./api.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const loadStates = new WeakMap(); // for each `.image-box`: its source, the version last requested, and its visibility

const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      loadStates.get(target).isNearViewport = isIntersecting;
      loadImage(target);
    }
  },
  { rootMargin: "200px" },
);

/** Whether the server keeps the latest frame of `stream`, and the pictures of its events. */
export const hasPictures = ({ options }) => options.pictures ?? options.learn !== "off";

/**
 * Loads `path` of `stream` into `imageBox`, and reloads it whenever `version` changes. Clears the box if `path` is
 * falsy, or if the server answers 4xx.
 */
export function setImageSource(imageBox, stream, path, { query, version } = {}) {
  if (!loadStates.has(imageBox)) {
    loadStates.set(imageBox, {});
    visibilityObserver.observe(imageBox);
  }
  const state = loadStates.get(imageBox);
  const sourceKey = path ? JSON.stringify([stream.uid, path, query]) : null;
  if (sourceKey !== state.sourceKey) {
    showBlob(imageBox, null);
    state.requestedVersion = null;
    imageBox.ariaBusy = Boolean(sourceKey);
  }
  Object.assign(state, { path, query: { ...query, stream: stream?.stream }, sourceKey, version: `${version}` });
  loadImage(imageBox);
}

async function loadImage(imageBox) {
  const state = loadStates.get(imageBox);
  const { sourceKey, version } = state;
  if (!sourceKey || !state.isNearViewport || state.isLoading || state.requestedVersion === version) return;
  Object.assign(state, { isLoading: true, requestedVersion: version });
  try {
    const blob = await requestApi(state.path, state.query);
    if (sourceKey === state.sourceKey) showBlob(imageBox, blob);
  } catch (error) {
    const isRetryable = !(error.status < 500);
    if (isRetryable) state.requestedVersion = null;
    else if (sourceKey === state.sourceKey) showBlob(imageBox, null);
  }
  state.isLoading = false;
  if (sourceKey !== state.sourceKey) loadImage(imageBox);
  else imageBox.ariaBusy = state.requestedVersion === null;
}

/** Shows `blob`, or nothing if it is null. The blob URL is revoked on load, since the element keeps the pixels. */
export function showBlob(imageBox, blob) {
  const image = imageBox.querySelector("img");
  URL.revokeObjectURL(image.src);
  if (!blob) return image.removeAttribute("src");
  image.onload = () => {
    imageBox.style.setProperty("--aspect-ratio", image.naturalWidth / image.naturalHeight);
    URL.revokeObjectURL(image.src);
  };
  image.onerror = () => showBlob(imageBox, null);
  image.src = URL.createObjectURL(blob);
}

export const convertBoxToPolygon = ([left, top, right, bottom]) => [
  [left, top],
  [right, top],
  [right, bottom],
  [left, bottom],
];

/** Replaces the content of the SVG `group` with `polygons`, each `[[x, y], ...]` in 0..1. */
export function drawPolygons(group, polygons) {
  const elements = polygons.map((vertices) => {
    const element = document.createElementNS(SVG_NAMESPACE, "polygon");
    element.setAttribute("points", vertices.join(" "));
    return element;
  });
  group.replaceChildren(...elements);
}

/** Outlines the `box` of each of a prediction's `regions` in the SVG `group`. */
export function drawRegions(group, regions) {
  drawPolygons(
    group,
    regions.map(({ box }) => convertBoxToPolygon(box)),
  );
}
