// The summary panel: the selected stream's conditions, alerts and metrics.

import { renderAlerts } from "./alerts.js";
import { guardTargetChange } from "./click-guard.js";
import { getElement, getRefs, onButtonClick, setText } from "./dom.js";
import { isPointerTarget } from "./lists.js";
import { patchEnvironment } from "./mutations.js";
import { getConditions, renderBadges } from "./stream-conditions.js";
import { formatCount, formatNumber, formatPercent, formatScore, formatTitle } from "./text-format.js";
import { HOUR, formatRelativeTime, parseTime } from "./time-format.js";

const panel = getRefs(getElement("summary"));

export function renderSummary(stream, isConnected) {
  const conditions = getConditions(stream, isConnected);
  const { training } = stream;
  document.title = `${stream.stream}: ${conditions.map(({ label }) => label).join(", ")} · Typica`;
  setText(getElement("stream-name"), stream.stream);
  renderBadges(panel.conditions, conditions);
  panel.review.hidden = stream.status !== "unreviewed" || !isConnected;
  const descriptions = conditions.map(({ describe }) => describe?.(stream));
  setText(
    panel.description,
    [...descriptions, !panel.review.hidden && describeUnreviewed(stream)].filter(Boolean).join(" "),
  );
  renderAlerts([stream], { isOverview: false, isFrozen: isPointerTarget(getElement("alerts")), isConnected });

  setText(panel.approve, stream.options.inspect ? "Approve this product" : "Mark as normal");
  guardTargetChange(panel.review, `${stream.environment} ${stream.uid}`);
  onButtonClick(panel.review, (status) => patchEnvironment(stream, stream.environment, { status }));

  const title = stream.name ? formatTitle(stream.environment, stream.name) : `${stream.environment ?? "–"}`;
  const lastImageTime = parseTime(isArchive(stream) ? stream.last_captured : stream.last_seen);
  setText(panel.environment, title);
  setText(panel.environmentCount, `of ${formatNumber(stream.environment_count)} known`);
  setText(panel.atypicality, formatScore(stream.atypicality), stream.atypicality >= 1 ? "critical" : "neutral");
  setText(panel.brightness, formatPercent(stream.brightness_ratio));
  setText(panel.sharpness, formatPercent(stream.sharpness_ratio));
  setText(panel.images, formatNumber(stream.image_count));
  setText(panel.lastSeen, stream.last_seen ? `latest ${formatRelativeTime(lastImageTime)}` : "");
  setText(panel.model, stream.model_version === null ? "–" : `v${stream.model_version}`);
  setText(panel.training, isConnected ? describeTraining(stream) : "");
  panel.progress.hidden = training.progress === null || !isConnected;
  panel.progress.value = training.progress ?? 0;
  setText(panel.error, training.error ? `Training failed: ${training.error}` : "");
}

/** Whether the latest image of `stream` was captured more than an hour before it arrived. */
export const isArchive = (stream) => parseTime(stream.last_seen) - parseTime(stream.last_captured) > HOUR;

function describeUnreviewed({ options }) {
  if (!options.inspect) return "The current environment is new, and has not been reviewed.";
  return "A new product, or a run of one defect. None of these parts passes until you approve the product.";
}

function describeTraining({ training, options, model_version: modelVersion }) {
  if (training.progress !== null) return `training on ${training.device}, ${formatPercent(training.progress)}`;
  if (training.idle)
    return options.learn === "off" ? "learning is off" : modelVersion === null ? "none yet" : "up to date";
  if (training.device === null) return "waiting for a worker";
  return training.lag_seconds < 60
    ? "training is due"
    : `${formatCount(Math.floor(training.lag_seconds / 60), "minute")} behind`;
}
