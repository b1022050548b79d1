// Formatting of numbers, environment titles and event reasons.

// Each has enough contrast with white text, and none is red, which marks faults.
const ENVIRONMENT_COLORS = ["#2f74d0", "#8a55d6", "#0d8577", "#b8640f", "#c2459a", "#5c8016", "#5a63d8", "#7a6a58"];

export const STATUS_TONES = { normal: "success", unreviewed: "warning", fault: "critical" };

export const getEnvironmentColor = (id) => ENVIRONMENT_COLORS[id % ENVIRONMENT_COLORS.length];
export const formatTitle = (id, name) => (name ? `${id} · ${name}` : `Environment ${id}`);
export const findEnvironment = (environments, id) => environments.find((environment) => environment.id === id);
export const findTitle = (environments, id) => formatTitle(id, findEnvironment(environments, id)?.name);

const numberFormat = new Intl.NumberFormat("en");
export const formatNumber = (number) => numberFormat.format(number);
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatScore = (score) => (score === null ? "–" : score.toFixed(score < 10 ? 2 : score < 100 ? 1 : 0));
export const formatSentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatPercent = (ratio) => (ratio === null ? "–" : `${Math.round(100 * ratio)}%`);

export const formatObjectChange = (change, zone) =>
  `something ${change === "appeared" ? "appeared in" : "was removed from"} ${zone}`;

/** Returns an event's `reason`, with its `movement` after "moved" and the position of its `box` after "blocked". */
export function formatReason({ type, reason, movement, box, zone }) {
  if (zone) return type === "object" ? formatObjectChange(reason, zone) : `${zone}: ${reason}`;
  const details = { moved: movement && formatMovement(movement), blocked: box && formatBoxPosition(box) };
  return reason.replace(/\b(moved|blocked)\b/g, (cause) => (details[cause] ? `${cause} ${details[cause]}` : cause));
}

function formatMovement({ x, y, degrees, zoom }) {
  const formatShift = (fraction, positiveLabel, negativeLabel) =>
    Math.abs(fraction) >= 0.005 &&
    `${formatPercent(Math.abs(fraction))} ${fraction > 0 ? positiveLabel : negativeLabel}`;
  const rotation = Math.abs(degrees) >= 0.5 && `${Math.round(Math.abs(degrees))}° round`;
  const translations = [formatShift(x, "right", "left"), formatShift(y, "down", "up")];
  return [...translations, rotation, formatShift(zoom - 1, "closer", "further")].filter(Boolean).join(" and ");
}

function formatBoxPosition([left, top, right, bottom]) {
  if ((right - left) * (bottom - top) > 0.8) return "nearly all over";
  const getSide = (center, lowLabel, highLabel) => (center < 0.42 ? lowLabel : center > 0.58 ? highLabel : "");
  const sides = [getSide((top + bottom) / 2, "top", "bottom"), getSide((left + right) / 2, "left", "right")];
  return sides.some(Boolean) ? `at the ${sides.join(" ").trim()}` : "in the middle";
}
