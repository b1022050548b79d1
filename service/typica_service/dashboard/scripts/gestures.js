// Tap and drag recognition for mouse, pen and touch. Points are `[x, y]`, normalised to 0..1 of the element.

const DRAG_THRESHOLD_PIXELS = 6; // a shorter movement is a tap

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Calls `onDrag(from, to)` on each move. On release it calls `onDrag()`, then `onDrop(from, to)` or `onTap(point)`. */
export function addGestureHandlers(element, { onTap, onDrag, onDrop }) {
  let [downEvent, isDragging] = [null, false];
  const getPoint = ({ clientX, clientY }) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 1), clamp((clientY - top) / height, 0, 1)];
  };
  element.onpointerdown = (event) => {
    if (event.button !== 0 || event.target.closest("button")) return;
    [downEvent, isDragging] = [event, false];
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    if (!downEvent) return;
    const distance = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY);
    isDragging ||= distance > DRAG_THRESHOLD_PIXELS;
    if (isDragging) onDrag(getPoint(downEvent), getPoint(event));
  };
  element.onpointerup = element.onpointercancel = (event) => {
    if (!downEvent) return;
    const from = getPoint(downEvent);
    downEvent = null;
    onDrag();
    if (event.type === "pointerup") (isDragging ? onDrop : onTap)(from, getPoint(event));
  };
}
