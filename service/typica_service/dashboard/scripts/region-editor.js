// A polygon editor over an image. A drag adds a rectangle; taps, or the arrow keys and Space, add vertices.

import { cloneTemplate } from "./dom.js";
import { addGestureHandlers, clamp } from "./gestures.js";
import { convertBoxToPolygon, drawPolygons } from "./images.js";

const CLOSE_DISTANCE_PIXELS = 14; // a tap this near the first or the last vertex closes the polygon
const SNAP_MARGIN = 0.015; // a coordinate this near 0 or 1 snaps to it, since a pointer cannot easily hit the edge
const KEYBOARD_STEP = 0.02;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const snapPoint = (point) =>
  point.map((value) => (value < SNAP_MARGIN ? 0 : value > 1 - SNAP_MARGIN ? 1 : Number(value.toFixed(4))));
const createRectangle = (from, to) => convertBoxToPolygon([...snapPoint(from), ...snapPoint(to)]);

function setPosition(node, [x, y]) {
  node.style.setProperty("--x", x);
  node.style.setProperty("--y", y);
}

/**
 * `drawingArea` receives the input, and contains `crosshair` and `removeButtons`. `draftPolygon` and `vertices` are SVG
 * groups. `onRender(polygons)` follows each change, and a polygon keeps its identity throughout.
 */
export function createRegionEditor({ drawingArea, crosshair, removeButtons, draftPolygon, vertices }, onRender) {
  let layer; // the SVG group that shows `polygons`
  let polygons = [];
  let draftVertices = []; // of the polygon that is not yet closed
  let cursor = [0.5, 0.5];

  function renderEditor() {
    drawPolygons(layer, polygons);
    drawPolygons(draftPolygon, [draftVertices]);
    drawPolygons(
      vertices,
      draftVertices.map((vertex) => [vertex, vertex]),
    );
    removeButtons.replaceChildren(...polygons.map(createRemoveButton));
    setPosition(crosshair, cursor);
    onRender(polygons);
  }

  function createRemoveButton(polygon, index) {
    const { root: button } = cloneTemplate("region-remove-button");
    const center = [0, 1].map((axis) => polygon.reduce((sum, vertex) => sum + vertex[axis], 0) / polygon.length);
    button.ariaLabel = `Remove region ${index + 1}`;
    button.textContent = `${index + 1} ×`;
    setPosition(button, center);
    button.onclick = () => {
      polygons = polygons.toSpliced(index, 1);
      drawingArea.focus({ preventScroll: true });
      renderEditor();
    };
    return button;
  }

  /** Adds the draft to `polygons`, or discards it if it has fewer than 3 vertices. */
  function closeDraft() {
    if (draftVertices.length >= 3) polygons = [...polygons, draftVertices];
    draftVertices = [];
    renderEditor();
  }

  function getPixelDistance([x1, y1], [x2, y2]) {
    return Math.hypot((x2 - x1) * drawingArea.clientWidth, (y2 - y1) * drawingArea.clientHeight);
  }

  function addVertex(point) {
    const vertex = snapPoint(point);
    const isNear = (other) => getPixelDistance(other, vertex) < CLOSE_DISTANCE_PIXELS;
    if (draftVertices.length >= 3 && (isNear(draftVertices[0]) || isNear(draftVertices.at(-1)))) return closeDraft();
    draftVertices = [...draftVertices, vertex];
    renderEditor();
  }

  /** Closes any draft and adds the rectangle. During a draft, a short or flat drag is an imprecise tap. */
  function handleDrop(from, to) {
    const hasArea = from.every((value, axis) => Math.abs(value - to[axis]) > SNAP_MARGIN);
    const isImpreciseTap = !hasArea || getPixelDistance(from, to) < 2 * CLOSE_DISTANCE_PIXELS;
    if (draftVertices.length > 0 && isImpreciseTap) return addVertex(to);
    closeDraft();
    if (hasArea) polygons = [...polygons, createRectangle(from, to)];
    renderEditor();
  }

  addGestureHandlers(drawingArea, {
    onTap: addVertex,
    onDrag: (from, to) => drawPolygons(draftPolygon, [from ? createRectangle(from, to) : draftVertices]),
    onDrop: handleDrop,
  });

  drawingArea.onkeydown = (event) => {
    if (event.target !== drawingArea) return;
    if (event.key in ARROW_DIRECTIONS)
      cursor = cursor.map((value, axis) => clamp(value + KEYBOARD_STEP * ARROW_DIRECTIONS[event.key][axis], 0, 1));
    else if (event.key === " ") addVertex(cursor);
    else if (event.key === "Enter") closeDraft();
    else if (event.key === "Backspace" || event.key === "Escape") draftVertices = draftVertices.slice(0, -1);
    else return;
    event.preventDefault();
    renderEditor();
  };

  return {
    loadPolygons(initialPolygons, svgGroup) {
      [polygons, draftVertices, layer] = [initialPolygons, [], svgGroup];
      renderEditor();
    },
    finishPolygons() {
      closeDraft();
      return polygons;
    },
  };
}
