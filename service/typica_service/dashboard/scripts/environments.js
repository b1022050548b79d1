// One card for each environment, with controls for its name, status and merge target.

import { cloneTemplate, getElement, isReadOnly, onButtonClick, setPressedButton, setText } from "./dom.js";
import { createEnvironmentPictures } from "./environment-pictures.js";
import { createKeyedList } from "./lists.js";
import { patchEnvironment } from "./mutations.js";
import { exportProduct } from "./product-transfer.js";
import { findTitle, formatCount, formatTitle, getEnvironmentColor } from "./text-format.js";
import { formatDateTime, formatRelativeTime, parseTime } from "./time-format.js";

const getCardKey = ({ id }, { stream }) => `${id} ${stream.uid}`;
const renderCards = createKeyedList(getElement("environments"), getCardKey, createCard, updateCard);

export const renderEnvironments = (detail) => renderCards(detail.environments, detail);

function createCard({ id }) {
  const card = cloneTemplate("environment-card");
  card.root.style.setProperty("--environment-color", getEnvironmentColor(id));
  card.root.ariaLabel = `Environment ${id}`;
  card.name.ariaLabel = `Name of environment ${id}`;
  card.status.ariaLabel = `Status of environment ${id}`;
  card.samples.querySelector("img").alt = `Generated samples of environment ${id}`;
  card.index.textContent = id;
  card.renderPictures = createEnvironmentPictures(card);
  return card;
}

function updateCard(card, environment, { stream, environments }) {
  const { id, status, merged_into: mergedInto } = environment;
  const isMerged = mergedInto !== null;
  const saveFields = (fields) => patchEnvironment(stream, id, fields);
  card.root.classList.toggle("current", id === stream.environment);
  card.root.classList.toggle("merged", isMerged);
  card.currentBadge.hidden = id !== stream.environment;
  setText(card.details, formatDetails(environment, stream));
  setText(card.mergeLabel, isMerged ? `Merged into ${findTitle(environments, mergedInto)}` : "");
  updateNameField(card.name, environment.name ?? "", (name) => saveFields({ name: name || null }));

  card.name.readOnly = card.status.disabled = isReadOnly();
  card.name.placeholder = isReadOnly() ? "Unnamed" : "Name it";

  card.status.hidden = isMerged;
  setPressedButton(card.status, status);
  onButtonClick(card.status, (newStatus) => saveFields({ status: newStatus }));

  const mergeTargets = environments.filter((other) => other.id !== id && other.merged_into === null);
  updateMergeControls(card, isMerged, mergeTargets, (targetId) => saveFields({ merged_into: targetId }));

  card.exportProduct.hidden = !stream.options.inspect || status !== "normal" || isMerged;
  card.exportProduct.onclick = () => exportProduct(stream, environment);
  card.renderPictures(environment, stream);
}

function formatDetails(
  { id, image_count: imageCount, visits, first_seen: firstSeen, last_seen: lastSeen, enrolled },
  stream,
) {
  const role = id === stream.options.expect ? "expected" : enrolled && "enrolled";
  const lastSeenText = visits && `last seen ${formatRelativeTime(parseTime(lastSeen))}`;
  const beganText = `began ${formatDateTime(parseTime(firstSeen))}`;
  return [role, formatCount(imageCount, "image"), formatCount(visits, "visit"), beganText, lastSeenText]
    .filter(Boolean)
    .join(" · ");
}

/** Keeps typed text as a draft until it equals `savedName` or Escape is pressed. Enter and blur call `saveName`. */
function updateNameField(field, savedName, saveName) {
  const getDraft = () => field.value.replace(/\s*\n\s*/g, " ").trim();
  const discardDraft = () => {
    field.classList.remove("draft");
    if (field.value !== savedName) field.value = savedName;
  };
  const isSaved = (document.activeElement === field ? field.value : getDraft()) === savedName;
  if (isSaved || !field.classList.contains("draft")) discardDraft();
  field.oninput = () => field.classList.add("draft");
  field.onblur = () => field.classList.contains("draft") && getDraft() !== savedName && saveName(getDraft());
  field.onkeydown = (event) => {
    if (event.key === "Escape") discardDraft();
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    saveName(getDraft());
  };
}

function updateMergeControls(card, isMerged, mergeTargets, saveMergeTarget) {
  const setFormOpen = (isOpen) => {
    card.mergeForm.hidden = !isOpen;
    setText(card.mergeToggle, isMerged ? "Undo merge" : isOpen ? "Cancel" : "Merge…");
  };
  setFormOpen(!isMerged && !card.mergeForm.hidden);
  card.mergeToggle.hidden = !isMerged && mergeTargets.length === 0;
  card.mergeToggle.onclick = () => {
    if (isMerged) return saveMergeTarget(null);
    card.mergeTarget.replaceChildren(...mergeTargets.map(({ id, name }) => new Option(formatTitle(id, name), id)));
    setFormOpen(card.mergeForm.hidden);
  };
  card.mergeForm.onsubmit = (event) => {
    event.preventDefault();
    setFormOpen(false);
    card.mergeToggle.focus();
    saveMergeTarget(Number(card.mergeTarget.value));
  };
}
