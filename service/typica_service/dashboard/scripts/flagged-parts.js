// The latest parts that inspection flagged, with their regions, and buttons to accept one or name its defect.

import { mutateStream, requestApi } from "./api.js";
import { cloneTemplate, getElement, getRefs, setText } from "./dom.js";
import { drawRegions, setImageSource } from "./images.js";
import { createFreezableList, createKeyedList } from "./lists.js";
import { runMutation } from "./mutations.js";
import { openPrompt } from "./prompt-dialog.js";
import { findTitle, formatScore } from "./text-format.js";
import { formatDateTime, parseTime } from "./time-format.js";

const panel = getRefs(getElement("flagged"));

export async function fetchFlaggedParts({ stream, options }) {
  return options.inspect && options.learn !== "off" ? (await requestApi("flagged", { stream })).parts : [];
}

export function renderFlaggedParts({ stream, environments, flaggedParts, feedback }) {
  const { inspect, learn } = stream.options;
  getElement("flagged").hidden = !inspect;
  renderCards(flaggedParts, { stream, environments, flaggedParts, feedback, scope: `${learn} ${stream.uid}` });
  panel.emptyMessage.hidden = panel.parts.children.length > 0;
  setText(panel.emptyMessage, getEmptyMessage(stream));
}

function getEmptyMessage(stream) {
  if (stream.options.learn === "off") return "No part's picture is kept while learning is off.";
  const isInspecting = stream.status === null || (stream.status === "normal" && stream.has_memory_bank);
  return `No part has been flagged lately${isInspecting ? "" : ", but the current product's parts do not pass"}.`;
}

const renderCards = createFreezableList(
  panel.parts,
  panel.showNewer,
  createKeyedList(panel.parts, ({ id }, { stream }) => `${id} ${stream.uid}`, createCard, updateCard),
);

const formatPartName = ({ id, image_id: imageId }) => imageId ?? `Part ${id}`;

function createCard(part) {
  const { score, regions } = part;
  const card = cloneTemplate("flagged-part");
  setText(card.name, formatPartName(part));
  setText(card.score, formatScore(score), "critical");
  drawRegions(card.regions, regions);
  card.enlarge.onclick = () => {
    card.enlarge.ariaPressed = card.root.classList.toggle("open");
    card.root.scrollIntoView({ block: "nearest" });
  };
  return card;
}

function updateCard(card, part, { stream, environments, flaggedParts, feedback }) {
  const { id, time, environment, defect_type: defectType } = part;
  const details = [defectType, formatDateTime(parseTime(time)), findTitle(environments, environment)];
  setText(card.details, details.filter(Boolean).join(", "));
  setImageSource(card.imageBox, stream, `flagged/${id}/picture`);
  if (flaggedParts.includes(part)) setAccepted(card, false); // it is listed again once its acceptance is undone
  card.accept.onclick = () =>
    runMutation(stream, async () => {
      await mutateStream(stream, "POST", `flagged/${id}/good`);
      setAccepted(card, true);
    });
  card.teach.onclick = () =>
    openPrompt(describeDefectPrompt(part, feedback), (label) =>
      runMutation(stream, () =>
        mutateStream(stream, "POST", `flagged/${id}/defect`, { query: { label: label.trim() } }),
      ),
    );
}

function setAccepted(card, isAccepted) {
  card.root.classList.toggle("accepted", isAccepted);
  card.actions.disabled = isAccepted;
  setText(card.accept, isAccepted ? "Added as good" : "This one is good");
}

function describeDefectPrompt(part, feedback) {
  return {
    title: `Teach ${formatPartName(part)} as a defect`,
    label: "Type of defect",
    help: "Later parts with a similar defect are reported with this name.",
    inputProperties: { value: part.defect_type ?? "" },
    suggestions: [...new Set(feedback.flatMap(({ label }) => label ?? []))],
  };
}
