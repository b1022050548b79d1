// Ignores clicks that were aimed at something else: at a control's previous position, target or state.

const REACTION_MS = 1000; // a click this soon after a change was decided on before the change
const POSITION_TOLERANCE = 0.25; // fraction of a control's size by which it may move and stay clickable

const guardTimers = new WeakMap();

/** Runs `render`, then makes each control that it moved or revealed ignore the pointer for `REACTION_MS`. */
export function guardMovedControls(render) {
  const previousRects = measureControls();
  render();
  for (const [control, rect] of measureControls()) {
    const isInViewport = rect.width > 0 && rect.bottom > 0 && rect.top < innerHeight;
    if (!isInViewport || hasSamePosition(previousRects.get(control), rect)) continue;
    control.classList.add("click-guarded");
    clearTimeout(guardTimers.get(control));
    guardTimers.set(
      control,
      setTimeout(() => control.classList.remove("click-guarded"), REACTION_MS),
    );
  }
}

function measureControls() {
  const controls = document.querySelectorAll("#monitor :is(button, a)");
  return new Map([...controls].map((control) => [control, control.getBoundingClientRect()]));
}

function hasSamePosition(previous, current) {
  return (
    previous?.width > 0 &&
    Math.abs(current.left - previous.left) <= POSITION_TOLERANCE * current.width &&
    Math.abs(current.top - previous.top) <= POSITION_TOLERANCE * current.height
  );
}

/** Disables `control` for `REACTION_MS` whenever `target`, a key of what it acts on, changes. */
export function guardTargetChange(control, target) {
  const previousTarget = control.dataset.target;
  control.dataset.target = target;
  if (!previousTarget || previousTarget === target) return;
  control.disabled = true;
  setTimeout(() => (control.disabled &&= control.dataset.target !== target), REACTION_MS);
}

// Drops the second click of a double click, because the first may have put another control under the pointer.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button, a") || event.target.closest(".repeatable")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
