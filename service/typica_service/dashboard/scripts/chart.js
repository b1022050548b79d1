// Plots one measure against capture time. A drag or a tap on a band zooms, and a tap on a marker selects its event.

import {
  FONT_FAMILY,
  drawEventMarkers,
  drawReferenceLine,
  drawSelectedEvent,
  drawVisitBands,
} from "./chart-annotations.js";
import { cloneTemplate, getElement, getRefs, onButtonClick, setPressedButton, setText } from "./dom.js";
import { addGestureHandlers } from "./gestures.js";
import { createKeyedList } from "./lists.js";
import {
  findTitle,
  formatCount,
  formatNumber,
  formatPercent,
  formatScore,
  formatTitle,
  getEnvironmentColor,
} from "./text-format.js";
import { DAY, MINUTE, formatDate, formatDateTime, formatTime, formatTimeRange, parseTime } from "./time-format.js";
import { serializeTimeRange, zoomToRange } from "./time-range.js";
import { parseChoice, pushUrlState } from "./url-state.js";

const ASINH_LINEAR_THRESHOLD = 0.1; // the logarithmic axis is linear below this, so that it includes 0
const LOG_AXIS_TICKS = [0, 0.3, 1, 3, 10, 100, 1e3, 1e4, 1e5, 1e6];
const MARKER_HIT_RADIUS_PIXELS = 12;
const COLOR_NAMES = ["text", "muted", "border", "panel", "accent", "warning", "critical"];
const RATIO_MEASURE = {
  formatValue: formatPercent,
  formatTick: formatPercent,
  referenceLine: { label: "normal", colorName: "muted" },
};
const MEASURES = {
  atypicality: {
    name: "Atypicality",
    field: "atypicality",
    formatValue: formatScore,
    formatTick: formatNumber,
    referenceLine: { label: "atypical", colorName: "critical" },
    isLogarithmic: true,
  },
  brightness: { name: "Brightness", field: "brightness_ratio", ...RATIO_MEASURE },
  sharpness: { name: "Sharpness", field: "sharpness_ratio", ...RATIO_MEASURE },
};

const container = getElement("chart");
const panel = getRefs(getElement("timeline"));
let displayed; // `{ chartData, environments, event, timeRange }`
let measure;
let lastDrawn; // `{ chartData, annotationKey }` of the canvas, which is redrawn only when they change
let plot;

export function renderChart({ chartData, environments, event, timeRange }, urlState) {
  const measureKey = parseChoice(MEASURES, urlState.measure, "atypicality");
  const annotationKey = JSON.stringify([measureKey, event?.id, environments.map(({ name, status }) => [name, status])]);
  displayed = { chartData, environments, event, timeRange };
  if (lastDrawn?.chartData === chartData && lastDrawn.annotationKey === annotationKey) return;
  lastDrawn = { chartData, annotationKey };
  if (MEASURES[measureKey] !== measure) plot = plot?.destroy();
  measure = MEASURES[measureKey];
  setPressedButton(panel.measures, measureKey);
  renderLegend(environments.filter(({ id }) => chartData.visits.some((visit) => visit.environment === id)));
  drawChart();
}

function drawChart() {
  const { axis } = displayed.chartData;
  const points = displayed.chartData.points.filter((point) => point[measure.field] !== null);
  const values = points.map((point) => point[measure.field]);
  const valueText = values.length
    ? `latest ${measure.formatValue(values.at(-1))}, highest ${measure.formatValue(Math.max(...values))}`
    : "no values";
  const eventText = displayed.event ? `; event ${displayed.event.id} is marked` : "";
  const rangeText = `${formatTimeRange(...axis)}, in ${formatCount(points.length, "point")}`;
  container.ariaLabel = `${measure.name}, ${rangeText}: ${valueText}${eventText}`;
  panel.emptyMessage.hidden = displayed.chartData.points.length > 0;
  plot ??= createPlot();
  plot.setData(buildSeries(points, axis));
  renderCursorLabel(plot);
}

/** Returns `[times, values]`, with a null in each long gap, so that an outage is not drawn as a flat line. */
function buildSeries(points, [start, end]) {
  const intervals = points.slice(1).map((point, index) => point.time - points[index].time);
  const percentile90 = intervals.toSorted((a, b) => a - b)[Math.floor(0.9 * (intervals.length - 1))];
  const maxInterval = Math.max(5 * percentile90, (end - start) / 50);
  const rows = points.flatMap((point, index) => {
    const row = [point.time, point[measure.field]];
    return intervals[index] > maxInterval ? [row, [point.time + intervals[index] / 2, null]] : [row];
  });
  return [rows.map(([time]) => time), rows.map(([, value]) => value)];
}

/** Returns the computed value of the CSS variable `name`, since a canvas cannot evaluate `light-dark()`. */
function resolveColor(name) {
  container.style.color = `var(--${name})`;
  return getComputedStyle(container).color;
}

function createPlot() {
  const colors = Object.fromEntries(COLOR_NAMES.map((name) => [name, resolveColor(name)]));
  const axisDefaults = { stroke: colors.muted, font: `11px ${FONT_FAMILY}`, ticks: { show: false } };
  const yScale = measure.isLogarithmic
    ? { distr: 4, asinh: ASINH_LINEAR_THRESHOLD, range: (_, min, max) => [0, Math.max(6, (max ?? 0) * 2.2)] }
    : { range: (_, min, max) => [0, Math.max(1.3, (max ?? 0) * 1.25)] };
  const getLogTicks = (_, axisIndex, min, max) => LOG_AXIS_TICKS.filter((tick) => tick <= max);
  const options = {
    width: container.clientWidth,
    height: container.clientHeight,
    padding: [4, 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, bind: { dblclick: () => null } },
    scales: { x: { range: () => displayed.chartData.axis }, y: yScale },
    axes: [
      {
        ...axisDefaults,
        size: 38,
        space: 76,
        grid: { show: false },
        ticks: { stroke: colors.border, size: 4 },
        gap: 3,
        lineGap: 1.25,
        values: formatTimeTicks,
      },
      {
        ...axisDefaults,
        size: measure.isLogarithmic ? 36 : 48,
        grid: { stroke: colors.border, width: 1 },
        values: (_, ticks) => ticks.map((tick) => measure.formatTick(tick)),
        ...(measure.isLogarithmic && { splits: getLogTicks, filter: (_, ticks) => ticks }),
      },
    ],
    series: [
      {},
      { stroke: colors.text, fill: "#80808018", width: 1.3, points: { size: 4, space: 14, fill: colors.text } },
    ],
    hooks: {
      drawAxes: [(self) => drawVisitBands(self, displayed, colors)],
      draw: [
        (self) => drawReferenceLine(self, measure.referenceLine, colors),
        (self) => drawEventMarkers(self, displayed, colors),
        (self) => drawSelectedEvent(self, displayed, colors),
      ],
      setCursor: [renderCursorLabel],
    },
  };
  const newPlot = new uPlot(options, [[], []], container);
  addGestureHandlers(newPlot.over, { onTap: handleTap, onDrag: renderSelection, onDrop: zoomToSelection });
  newPlot.over.append(panel.selection);
  return newPlot;
}

/** Adds a second line to the first tick of each day (the date) or, if ticks are days, of each year (the year). */
function formatTimeTicks(_, ticks, axisIndex, spacing, intervalSeconds) {
  const formatYear = (time) => new Date(1000 * time).getFullYear();
  const formatTimeOfDay = (time) => formatTime(time, intervalSeconds < MINUTE ? "long" : "short");
  const [formatMinor, formatMajor] = intervalSeconds < DAY ? [formatTimeOfDay, formatDate] : [formatDate, formatYear];
  return ticks.map((time, index) => {
    if (time % 1) return "";
    const isSameMajor = index > 0 && formatMajor(time) === formatMajor(ticks[index - 1]);
    return isSameMajor ? formatMinor(time) : `${formatMinor(time)}\n${formatMajor(time)}`;
  });
}

function convertPointToTime([x]) {
  const [start, end] = displayed.chartData.axis;
  return start + x * (end - start);
}

const findVisit = (time) => displayed.chartData.visits.findLast((visit) => visit.start <= time && time <= visit.end);

function handleTap(point) {
  const time = convertPointToTime(point);
  const getDistance = (event) => Math.abs(plot.valToPos(parseTime(event.began), "x") - plot.valToPos(time, "x"));
  const [nearestEvent] = displayed.chartData.markers.toSorted((a, b) => getDistance(a) - getDistance(b));
  if (nearestEvent && getDistance(nearestEvent) <= MARKER_HIT_RADIUS_PIXELS)
    return pushUrlState({ ...serializeTimeRange(displayed.timeRange), event: nearestEvent.id });
  const { start, end } = findVisit(time) ?? {};
  const [axisStart, axisEnd] = displayed.chartData.axis;
  if (end - start < axisEnd - axisStart) zoomToRange(start - (end - start) / 2, end + (end - start) / 2);
}

function renderSelection(from, to) {
  panel.selection.hidden = !from;
  if (!from) return;
  panel.selection.style.left = `${100 * Math.min(from[0], to[0])}%`;
  panel.selection.style.width = `${100 * Math.abs(to[0] - from[0])}%`;
}

const zoomToSelection = (from, to) => zoomToRange(...[from, to].map(convertPointToTime).sort((a, b) => a - b));

function renderCursorLabel({ data, cursor }) {
  const [time, value] = data.map((series) => series[cursor.idx]);
  if (value == null) return setText(panel.cursorLabel, "Drag to zoom, or tap a band");
  const visit = findVisit(time);
  const environmentText = visit ? `, in ${findTitle(displayed.environments, visit.environment)}` : "";
  setText(panel.cursorLabel, `${measure.formatValue(value)} at ${formatDateTime(time)}${environmentText}`);
}

const renderLegend = createKeyedList(
  panel.legend,
  ({ id }) => id,
  () => cloneTemplate("legend-entry"),
  (entry, { id, name, status }) => {
    const isFault = status === "fault";
    entry.root.style.setProperty("--environment-color", isFault ? "var(--critical)" : getEnvironmentColor(id));
    setText(entry.root, formatTitle(id, name) + (isFault ? " (fault)" : ""));
  },
);

onButtonClick(panel.measures, (measureKey) => pushUrlState({ measure: measureKey }));
new ResizeObserver(
  () => container.clientWidth && plot?.setSize({ width: container.clientWidth, height: container.clientHeight }),
).observe(container);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  plot = plot?.destroy();
  if (displayed) drawChart();
});
