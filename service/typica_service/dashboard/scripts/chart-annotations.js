// Canvas layers of the chart: a band for each visit, the reference line at 1, and event markers.

import { getEventTone } from "./events.js";
import { findEnvironment, formatTitle, getEnvironmentColor } from "./text-format.js";
import { parseTime } from "./time-format.js";

export const FONT_FAMILY = "Inter, system-ui, sans-serif";

/** Calls `draw(ctx, size, timeToX)` with the canvas scaled to CSS pixels and clipped to the plot area. */
function drawInPlotArea(plot, draw) {
  const { ctx, bbox } = plot;
  const size = { width: bbox.width / uPlot.pxRatio, height: bbox.height / uPlot.pxRatio };
  ctx.save();
  ctx.translate(bbox.left, bbox.top);
  ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
  ctx.clip(new Path2D(`M0 0h${size.width}v${size.height}H0z`));
  Object.assign(ctx, { font: `600 11px ${FONT_FAMILY}`, textAlign: "left", textBaseline: "top", lineWidth: 1.2 });
  draw(ctx, size, (time) => plot.valToPos(time, "x"));
  ctx.restore();
}

export function drawVisitBands(plot, { chartData, environments }, colors) {
  drawInPlotArea(plot, (ctx, { width, height }, timeToX) => {
    for (const { environment, start, end } of chartData.visits) {
      const left = Math.max(Math.round(timeToX(start)), 0);
      const bandWidth = Math.max(Math.min(Math.round(timeToX(end)), width) - left, 1);
      const { name, status } = findEnvironment(environments, environment) ?? {};
      const isFault = status === "fault";
      ctx.fillStyle = isFault ? colors.critical : getEnvironmentColor(environment);
      ctx.globalAlpha = isFault ? 0.24 : 0.16;
      ctx.fillRect(left, 0, bandWidth, height);
      ctx.globalAlpha = 1;
      ctx.fillRect(left, 0, bandWidth, 4);
      const labels = [formatTitle(environment, name), name ?? `${environment}`];
      ctx.fillStyle = colors.text;
      ctx.fillText(labels.find((label) => ctx.measureText(label).width + 16 < bandWidth) ?? "", left + 7, 10);
    }
  });
}

export function drawReferenceLine(plot, { label, colorName }, colors) {
  drawInPlotArea(plot, (ctx, { width }) => {
    const y = Math.round(plot.valToPos(1, "y"));
    Object.assign(ctx, { strokeStyle: colors[colorName], fillStyle: colors[colorName] });
    ctx.setLineDash([5, 4]);
    ctx.stroke(new Path2D(`M0 ${y}h${width}`));
    ctx.setLineDash([]);
    Object.assign(ctx, { strokeStyle: colors.panel, lineWidth: 3, lineJoin: "round" });
    ctx.strokeText(label, 7, y - 14); // an outline keeps the label legible over the series
    ctx.fillText(label, 7, y - 14);
  });
}

export function drawEventMarkers(plot, { chartData, environments }, colors) {
  drawInPlotArea(plot, (ctx, { height }, timeToX) => {
    for (const event of chartData.markers.toReversed()) {
      const triangle = new Path2D(`M${timeToX(parseTime(event.began))} ${height - 11}l6 11h-12z`);
      ctx.fillStyle = colors[getEventTone(event, environments)] ?? colors.muted;
      ctx.strokeStyle = colors.panel;
      ctx.stroke(triangle);
      ctx.fill(triangle);
    }
  });
}

export function drawSelectedEvent(plot, { event }, colors) {
  if (!event) return;
  drawInPlotArea(plot, (ctx, { width, height }, timeToX) => {
    const x = Math.round(timeToX(parseTime(event.began)));
    if (x < 0 || x > width) return;
    const labelWidth = ctx.measureText(event.type).width + 12;
    const labelLeft = x + labelWidth < width ? x : x - labelWidth;
    ctx.fillStyle = colors.accent;
    ctx.fillRect(x - 1, 0, 2, height);
    ctx.fillRect(labelLeft, height - 36, labelWidth, 18);
    ctx.fillStyle = colors.panel;
    ctx.fillText(event.type, labelLeft + 6, height - 32);
  });
}
